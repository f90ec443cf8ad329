# `make play` shows the game. pilot.txt is rule text: edit it, and the controller is compiled again.

game: game.c pilot.c
	$(CC) -O2 -Wall -Wextra game.c pilot.c -lm -o game

pilot.c: pilot.txt
	dpic compile pilot.txt --name pilot -o pilot.c

play: game
	./game

.PHONY: play
