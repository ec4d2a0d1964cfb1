"""Evidence that a worker's scores are higher than its peers', block by block.

If the workers are alike, then any positive function of one's score, divided by the mean of that function over them all,
has the mean 1. Products of such ratios pass 1/α with probability α at most (Ville's inequality), so thresholds are
false-alarm rates. Each product restarts from 1 (a CUSUM), so that a late fault is found as quickly as an early one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.fleet.norms import median_where

BLOCK_STEPS = 64
# A column for each bet: on a slight excess, on a clear one, on a clear one in a few blocks, and on a glaring one.
_SLACKS, _TILTS, _STAKES, _FADING = np.array(
    [[0, 0, 0, 4], [0.5, 1.5, 1.5, 2], [1, 0.9, 0.3, 0.9], [0.05, 0.3, 0.1, 0.1]], np.float32
)[..., None, None]
BETS = len(_TILTS)
_HEADROOM = 2.0  # evidence is capped this far above its threshold, so that a mended worker soon returns
_EPISODE_SHARE = 0.35  # of the threshold: one odd episode proves nothing
_LONGEST_EPISODE = 16  # blocks
_SUSPECT = 0.35
_MEMORY = 50  # blocks
_PACE_BLOCKS = 16
_LEVEL_BLOCKS = 4
_FAR = 4  # blocks


class Block(NamedTuple):
    sums: Array  # (worker, score)
    counted: Array  # (worker, score)
    ended: Array  # for each worker: whether one of its episodes did
    steps: Array  # for each worker: its own so far


class Evidence(NamedTuple):
    """The last axes are (worker, score)."""

    nats: Array  # for each bet
    ceiling: Array  # for each bet, in the present episode
    pace: Array  # for each bet: its recent gain a block, while it was above the threshold
    began: Array  # for each bet: the worker's last step without evidence
    moments: Array  # of the standardised scores: the mean; and mean products with itself, the last, and a far one
    latest: Array  # standardised scores, newest first
    level: Array  # the recent mean of the sums
    spread: Array  # among the workers
    blocks: Array
    episodes: Array
    age: Array  # of the episode, in blocks

    @staticmethod
    def empty(workers: int, scores: int) -> "Evidence":
        each = jnp.zeros((workers, scores))
        bets = jnp.stack([each] * BETS)
        return Evidence(
            bets, bets, bets, bets, jnp.stack([each] * 4), jnp.stack([each] * _FAR), each, each, each, each, each
        )


def _peers(level: Array, suspicion: Array, counted: Array) -> Array:
    """The yardstick for each score. The past alone decides, so this selects no low scores.

    Suspects are left out, but never the majority that lies closest together: else a large faulty minority could
    become the yardstick, and keep the healthy flagged.
    """
    distance = jnp.where(counted, jnp.abs(level - median_where(level, counted)[None]), jnp.inf)
    reach = jnp.take_along_axis(jnp.sort(distance, axis=0), counted.sum(0, keepdims=True) // 2, axis=0)
    return counted & ((suspicion <= _SUSPECT)[:, None] | (distance <= reach))


def _worth(moments: Array, blocks_an_episode: Array, peers: Array) -> Array:
    """Of a block, as a share of an independent one. An episode's hidden wind, say, makes its blocks alike."""
    mean, square, *products = moments
    near, far = (
        jnp.clip(median_where((product - mean**2) / (square - mean**2 + 0.05), peers), 0, 0.9) for product in products
    )
    return 1 / jnp.maximum((1 + near) / (1 - near), 1 + far * blocks_an_episode)


def _ratios(standard: Array, peers: Array) -> Array:
    """For each bet: a worker's tilted score, over the mean of its own and its peers'."""
    tilted = jnp.exp(_TILTS * jnp.clip(standard[None] - _SLACKS, 0, 5))
    others = jnp.where(peers[None], tilted, 0).sum(1, keepdims=True) - peers[None] * tilted
    return tilted * (peers.sum(0, keepdims=True) + ~peers)[None] / (jnp.maximum(others, 0) + tilted)


def after_block(old: Evidence, block: Block, suspicion: Array, threshold: float) -> Evidence:
    peers = _peers(old.level, suspicion, block.counted)
    blocks = old.blocks + 1
    rate = 1 / jnp.minimum(blocks, _MEMORY)
    excess = block.sums - median_where(block.sums, peers)[None]
    spread = old.spread + rate * (1.48 * median_where(jnp.abs(excess), peers)[None] - old.spread)
    level = old.level + (block.sums - old.level) / jnp.minimum(blocks, _LEVEL_BLOCKS)
    standard = excess / (spread + 1)

    bounded = jnp.clip(standard, -2, 2)
    latest = jnp.where(old.blocks[None] > 0, old.latest, bounded[None])
    products = bounded[None] * jnp.stack([jnp.ones_like(bounded), bounded, latest[0], latest[-1]])
    moments = old.moments + rate[None] * (products - old.moments)
    latest = jnp.concatenate([bounded[None], latest[:-1]])
    episodes = old.episodes + block.ended[:, None]
    length = jnp.clip(blocks.sum(0) / jnp.maximum(episodes.sum(0), 1), 1, _LONGEST_EPISODE)
    gain = jnp.log(1 - _STAKES + _STAKES * _ratios(standard, peers)) - _FADING
    gain *= jnp.where(_SLACKS > 0, 1, _worth(moments, length, peers)[None, None])  # healthy scores are rarely glaring

    # A flagged worker must keep up half its pace, so that the end of a plain fault shows at once.
    pace = old.pace + ((old.nats >= threshold) * gain - old.pace) / _PACE_BLOCKS
    gain -= jnp.maximum(old.pace, 0) / 2
    ceiling = jnp.where(old.age[None] == 0, old.nats + _EPISODE_SHARE * threshold, old.ceiling)
    nats = jnp.clip(old.nats + gain, 0, jnp.minimum(ceiling, threshold + _HEADROOM))
    began = jnp.where(nats > 0, old.began, block.steps[None, :, None])
    age = jnp.where(block.ended[:, None] | (old.age + 1 >= _LONGEST_EPISODE), 0, old.age + 1)
    new = Evidence(nats, ceiling, pace, began, moments, latest, level, spread, blocks, episodes, age)
    is_compared = block.counted & (peers.sum(0, keepdims=True) >= 2)
    return jax.tree.map(lambda now, before: jnp.where(jnp.broadcast_to(is_compared, now.shape), now, before), new, old)
