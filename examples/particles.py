"""A step of particles that fall, drift at random and bounce: records, small vectors and random numbers."""

from dataclasses import dataclass

import numpy as np

import warpfit as wf


@dataclass
class Particles:
    positions: wf.Array
    velocities: wf.Array


@dataclass
class World:
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.8)
    drag: float = 0.01
    jitter: float = 0.1
    bounce: float = 0.8


@wf.kernel
def step(particles: Particles, world: World, dt: float, seed: int) -> None:
    for i in wf.grid(len(particles.positions)):
        x = wf.load(particles.positions, (i, 0), lanes=3)
        v = wf.load(particles.velocities, (i, 0), lanes=3)
        force = wf.vector(*world.gravity) - world.drag * wf.norm(v) * v
        kick = wf.vector(*[wf.random.normal(seed, i, axis) for axis in range(3)])

        v += force * dt + kick * world.jitter * wf.sqrt(dt)
        x += v * dt
        if x.z < 0:
            x, v = x._replace(z=-x.z), v._replace(z=-world.bounce * v.z)

        particles.positions[i], particles.velocities[i] = x, v


particles = Particles(np.ones((10_000, 3), np.float32), np.zeros((10_000, 3), np.float32))
for frame in range(100):
    step(particles, World(), 0.01, frame)
print(particles.positions.mean(0).round(1))
