"""Atari Pong, seen through the seven numbers that VIPER reads from the game."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from dpic.base.errors import import_extra
from dpic.envs.inputs import Inputs, space

BALL_X, BALL_Y, PADDLE_Y, OPPONENT_Y = 49, 54, 51, 50  # addresses in the console's RAM
PADDLE_X = 188
PADDLE_MIDDLE = 7  # the RAM holds the paddle's top
JOYSTICK = (0, 3, 4)  # ALE's NOOP, RIGHT and LEFT, which Pong takes as stay, up and down
FRAMES_PER_STEP = 4
MOST_IDLE_FRAMES = 30
CLOSE = 16

# Pixels and pixels a step; y grows downward.
INPUTS: Inputs = {
    "ball_above_paddle": (-256, 256),
    "ball_x": (0, 255),
    "ball_vx": (-16, 16),
    "ball_vy": (-16, 16),
    "paddle_velocity": (-32, 32),
    "paddle_acceleration": (-64, 64),
    "paddle_jerk": (-128, 128),
}
TEACHER_INPUTS = INPUTS | {"paddle_y": (0, 255), "opponent_y": (0, 255), "close_offset": (-CLOSE, CLOSE)}


class Pong(gymnasium.Env[np.ndarray, Any]):
    """One game to 21 points, without sticky actions. The seed sets a short wait before the first move.

    `miss_penalty` helps training: a miss also costs this much for each 100 pixels that it was wide.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAMES_PER_STEP}  # noqa: RUF012
    input_names = tuple(INPUTS)
    action_names = {"action": ("stay", "up", "down")}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, miss_penalty: float = 0.0) -> None:
        self.render_mode = render_mode
        self.miss_penalty = miss_penalty
        self.observation_space = space(INPUTS)
        self.teacher_observation_space = space(TEACHER_INPUTS)
        self.action_space = Discrete(len(JOYSTICK))
        ale = import_extra("ale_py", "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        self._console = ale.ALEInterface()
        self._console.setFloat("repeat_action_probability", 0.0)
        self._console.loadROM(import_extra("ale_py.roms", "atari").get_rom_path("pong"))
        self._console.reset_game()
        self._new_game = self._console.cloneState()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # The console's own reset keeps traces of the last game, so one seed could give two games.
        self._console.restoreState(self._new_game)
        for _ in range(self.np_random.integers(1, MOST_IDLE_FRAMES + 1)):
            self._console.act(JOYSTICK[0])
        self._x, self._y, self._paddle, self._opponent = self._positions()
        self._velocity = self._acceleration = self._missed_by = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = float(sum(self._console.act(JOYSTICK[action]) for _ in range(FRAMES_PER_STEP)))
        observation = self._observe()
        if reward < 0:
            reward -= self.miss_penalty * self._missed_by / 100
        return observation, reward, self._console.game_over(), False, {}

    def teacher_observation(self) -> np.ndarray:
        """The seven inputs, both paddles' heights, and the ball's offset clipped to its close range."""
        offset = min(max(self._inputs[0], -CLOSE), CLOSE)
        return np.array((*self._inputs, self._paddle, self._opponent, offset), dtype=np.float32)

    def render(self) -> Any:
        return self._console.getScreenRGB() if self.render_mode else None

    def _positions(self) -> list[int]:
        ram = self._console.getRAM().tobytes()
        return [ram[BALL_X], ram[BALL_Y], ram[PADDLE_Y], ram[OPPONENT_Y]]

    def _observe(self) -> np.ndarray:
        x, y, paddle, self._opponent = self._positions()
        in_play = y != 0 and self._y != 0  # between points the ball is parked at y = 0
        vx, vy = (x - self._x, y - self._y) if in_play else (0, 0)
        velocity = paddle - self._paddle
        acceleration = velocity - self._velocity
        above = paddle + PADDLE_MIDDLE - y
        self._inputs = (above, x, vx, vy, velocity, acceleration, acceleration - self._acceleration)
        if x <= PADDLE_X:
            self._missed_by = abs(above)
        self._x, self._y, self._paddle = x, y, paddle
        self._velocity, self._acceleration = velocity, acceleration
        return np.array(self._inputs, dtype=np.float32)
