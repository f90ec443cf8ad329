// A pole on a cart in the terminal, balanced by a generated controller while gusts push it about.
// With a number as its argument, it plays that many frames at once and draws none.

#define _POSIX_C_SOURCE 199309L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "pilot.h"

#define TICK 0.02f      // seconds
#define TRACK 2.4f      // metres to either side
#define FALLEN 0.2095f  // radians

typedef struct {
    float position, velocity, angle, angular_velocity;
} Cart;

// All that the controller asks of a game: fill in the inputs, in the order that pilot.h lists, and call it.
static float push(const Cart *cart) {
    const float obs[PILOT_INPUTS] = {cart->position, cart->velocity, cart->angle, cart->angular_velocity};
    return pilot_act(obs) == 1 ? 10.0f : -10.0f;
}

// A 1 kg cart under a 0.1 kg pole that is 1 m long.
static void advance(Cart *cart, float force) {
    const float sine = sinf(cart->angle), cosine = cosf(cart->angle);
    const float shove = (force + 0.05f * cart->angular_velocity * cart->angular_velocity * sine) / 1.1f;
    const float turning = (9.8f * sine - cosine * shove) / (0.5f * (4.0f / 3 - 0.1f * cosine * cosine / 1.1f));
    cart->position += TICK * cart->velocity;
    cart->velocity += TICK * (shove - 0.05f * turning * cosine / 1.1f);
    cart->angle += TICK * cart->angular_velocity;
    cart->angular_velocity += TICK * turning;
}

static void draw(const Cart *cart) {
    const float column = 36 + 14 * cart->position;
    printf("\033[H\033[J");
    for (int height = 8; height > 0; height--) {
        printf("%*s\n", (int)lroundf(column + 6 * (float)height * cart->angle), "|");
    }
    printf("%*s\n", (int)lroundf(column) + 2, "[===]");
    fflush(stdout);
    nanosleep(&(struct timespec){0, (long)(TICK * 1e9f)}, NULL);
}

int main(int argc, char **argv) {
    const long frames = argc > 1 ? atol(argv[1]) : 500;
    Cart cart = {0, 0, 0.03f, 0};
    for (long frame = 0; frame < frames; frame++) {
        if (frame % 100 == 99) {
            cart.angular_velocity += frame % 200 == 99 ? 0.2f : -0.2f;
        }
        advance(&cart, push(&cart));
        if (fabsf(cart.angle) > FALLEN || fabsf(cart.position) > TRACK) {
            printf("Lost after %ld frames.\n", frame);
            return 1;
        }
        if (argc == 1) {
            draw(&cart);
        }
    }
    printf("Balanced for %ld frames.\n", frames);
    return 0;
}
