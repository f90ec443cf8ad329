"""The driving, fighting and Pong tasks. Importing this package registers them with Gymnasium."""

import gymnasium

gymnasium.register("dpic/Autopilot-v0", "dpic.envs.autopilot.env:Autopilot", max_episode_steps=300)
gymnasium.register("dpic/Fighting-v0", "dpic.envs.fighting.env:Fighting")
gymnasium.register("dpic/Pong-v0", "dpic.envs.pong:Pong", max_episode_steps=10_000)
