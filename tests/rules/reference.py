"""Every method once more, as its formula reads: one client at a time, in NumPy doubles.

The model is softmax regression. From raysim it takes only the data, the starting weights, which
clients did how many steps, and the order of each shuffle.
"""

import math
from collections import defaultdict

import numpy as np
import scipy.stats

from raysim.data.load import load_data
from raysim.models.builtin import build
from raysim.models.flat import flatten
from raysim.util.draws import Draws


def chances(model, x):
    logits = x @ model[:-10].reshape(10, -1).T + model[-10:]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def gradient(model, x, y):
    error = (chances(model, x) - np.eye(10)[y]) / len(y)
    return np.concatenate([(error.T @ x).ravel(), error.sum(axis=0)])


def batches(job, number, client, model, x, y):
    size = len(y) if job.local.batch_size == "all" else job.local.batch_size
    epochs = job.local.epochs or job.local.steps
    for epoch in range(epochs):
        order = np.argsort(
            Draws(job.seed, "batches").bits(number, client, epoch, np.arange(len(y)))
        )
        if "fedbss" in job.algorithm.name and number > job.algorithm.warmup:
            p = chances(model, x)
            loss = -np.log(p[np.arange(len(y)), y])
            easy = loss <= loss[np.argmin(p.max(axis=1) - p.min(axis=1))]
            rest = [row for row in np.argsort(loss) if not easy[row]]
            share = round((1 - math.cos(math.pi * (epoch + 1) / epochs)) / 2, 12)
            order = [row for row in order if easy[row] or row in rest[: int(share * len(rest))]]
        yield from (order[at : at + size] for at in range(0, len(order), size))


def local_update(job, lr, x, rows, labels, plan, correction):
    local, y = job.local, x.copy()
    velocity = square = 0
    for step, batch in enumerate(plan, 1):
        g = gradient(y, rows[batch], labels[batch]) + correction
        g = g + (job.algorithm.mu or job.algorithm.alpha or 0) * (y - x) + local.weight_decay * y
        if local.optimizer == "adam":
            velocity, square = 0.9 * velocity + 0.1 * g, 0.999 * square + 0.001 * g**2
            y -= lr * velocity / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        else:
            velocity = local.momentum * velocity + g
            y -= lr * velocity
    return y - x


def ca_fed(p, history, gaps, kappa):
    """`history` is [rounds, clients]: who was accepted."""
    pi = (history.sum(axis=0) + 1) / (len(history) + 2)

    def chance_after(state):
        before = history[:-1] == state
        return ((before & history[1:]).sum(axis=0) + 1) / (before.sum(axis=0) + 2)

    def error(q):
        u = pi * q / (pi @ q)
        return u @ gaps + kappa * gaps.max() * (np.abs(p - u).sum() / 2) ** 2

    q, correlation = p / pi, np.abs(chance_after(True) - chance_after(False)).round(12)
    everyone = range(len(p))
    for i in [*sorted(everyone, key=lambda i: -correlation[i]), *sorted(everyone, key=pi.item)]:
        without = np.where(np.arange(len(p)) == i, 0, q)
        if without.any() and error(without) < error(q):
            q = without
    return q


def aggregated(keys, deltas, losses, lr, w):
    if "median" in keys.name:
        return np.median(deltas, axis=0)
    if "trimmed-mean" in keys.name:
        return scipy.stats.trim_mean(deltas, keys.trim)
    if "krum" in keys.name:
        squares = [sorted(((deltas - each) ** 2).sum(axis=1)) for each in deltas]
        scores = [sum(each[1 : len(deltas) - keys.f - 1]) for each in squares]
        return deltas[np.argsort(scores)[: keys.keep]].mean(axis=0)
    if "qfedavg" in keys.name:
        q, squares = keys.q, (deltas**2).sum(axis=1)
        return losses**q @ deltas / (losses**q + q * losses ** (q - 1) * squares / lr).sum()
    return w @ deltas


def final_model(job, updates):
    _, data_summary, shards = load_data(job)
    x = flatten(build(job, data_summary)).double().numpy()
    names, keys, rho = job.algorithm.name, job.algorithm, job.local.momentum
    n, p = job.clients, data_summary.train_rows / data_summary.train_rows.sum()
    h, controls, left_out = np.zeros((3, n, len(x)))
    m = v = 0
    counters, records = np.zeros(n), defaultdict(list)
    history, rates, known = [], p.copy(), np.full(2, np.nan)
    last, best = np.full((2, n), np.nan)
    segment = np.repeat(np.arange(len(job.segments)), [s.clients for s in job.segments.values()])
    lambdas, had = np.bincount(segment, p), {}
    for number, cohort in updates.groupby("round"):
        accepted = cohort[cohort["outcome"].isin(["complete", "partial"])]
        s, tau = accepted["client"].to_numpy(), accepted["steps_done"].to_numpy()
        omega = np.array([np.mean(records[i] or [1]) for i in s])
        counters += 1
        history.append(np.isin(np.arange(n), s))
        rates = 0.999 * rates + 0.001 * np.isin(np.arange(n), cohort["client"])
        for i in range(n):
            if i in s or counters[i] == keys.cutoff:
                records[i].append(counters[i])
                counters[i] = 0
        if not len(s):
            continue

        lr = job.local.lr * job.local.lr_decay ** (number - 1)
        a = np.array([sum((1 - rho ** (k + 1)) / (1 - rho) for k in range(t)) for t in tau])
        c = controls.mean(axis=0) if keys.weighting == "equal" else p @ controls
        deltas = np.zeros((len(s), len(x)))
        for at, i in enumerate(s):
            own = shards.rows("train", np.array([i])).copied()
            plan = list(batches(job, number, i, x, own.x, own.y))[: tau[at]]
            assert len(plan) == tau[at]
            last[i] = -np.log(chances(x, own.x)[np.arange(len(own.y)), own.y]).mean()
            correction = (keys.alpha or 0) * h[i] + c - controls[i]
            deltas[at] = local_update(
                job, lr, had.get(i, (0, x))[1], own.x, own.y, plan, correction
            )
            if keys.option == 1:
                controls[i] = gradient(x, own.x, own.y)
            elif keys.option == 2:
                controls[i] = controls[i] - c - deltas[at] / (a[at] * lr)
            if job.compression:
                owed = deltas[at] + left_out[i]
                bar = np.sort(np.abs(owed))[-round(job.compression.top_k * len(x))]
                deltas[at] = owed * (np.abs(owed) >= bar)
                left_out[i] = (owed - deltas[at]) * job.compression.error_feedback

        inverse, best = p[s] / np.mean(history, axis=0)[s], np.fmin(best, last)
        w = {
            "inverse": inverse,
            "adafed": inverse / inverse.sum(),
            "samples": p[s] / p[s].sum(),
            "equal": np.full(len(s), 1 / len(s)),
            "population": p[s],
            "fedau": p[s] * omega,
            "segments": accepted["weight"].to_numpy(),  # checked in test_absence.py
        }[keys.weighting]
        if "f3ast" in names:
            w = p[s] / rates[s]
        elif "ca-fed" in names:
            w = ca_fed(p, np.array(history), np.nan_to_num(last - best), keys.kappa)[s]
        elif "afl" in names:
            own = segment[s]
            w = np.array(
                [lambdas[k] * p[i] / p[s][own == k].sum() for i, k in zip(s, own, strict=True)]
            )
            for k in set(own):
                known[k] = np.average(last[s][own == k], weights=p[s][own == k])
            moved = np.clip(lambdas[0] + keys.gamma * np.nan_to_num(known[0] - known[1]) / 2, 0, 1)
            lambdas = np.array([moved, 1 - moved])  # The simplex of two is a line.
        delta = aggregated(keys, deltas, last[s], lr, w)
        if "fednova" in names and keys.mu:
            delta = (w @ tau) * (w / ((1 - (1 - lr * keys.mu) ** tau) / (lr * keys.mu))) @ deltas
        elif "fednova" in names:
            delta = (w @ a) * (w / a) @ deltas
        elif "fedvarp" in names:
            delta = p @ h + w @ (deltas - h[s])
        elif "fedstale" in names:
            delta = keys.beta * p @ h + (p[s] * omega) @ (deltas - keys.beta * h[s])
        h[s] = deltas + ("feddyn" in names) * h[s]
        if "feddyn" in names:
            delta = delta + h.mean(axis=0)
        if "fedawe" in names:
            rounds, models = map(np.array, zip(*(had.get(i, (0, x)) for i in s), strict=True))
            delta = models.mean(axis=0) + keys.global_lr * (number - rounds) @ deltas / len(s) - x
            had |= dict.fromkeys(s, (number, x + delta))
        if "mifa" in names:
            delta = p @ h

        if job.server.optimizer == "momentum":
            delta = m = 0.9 * m + delta
        elif job.server.optimizer != "sgd":
            m = 0.9 * m + 0.1 * delta
            if job.server.optimizer == "adam":
                v = 0.99 * v + 0.01 * delta**2
            else:
                v = v - 0.01 * delta**2 * np.sign(v - delta**2)
            delta = m / (np.sqrt(v) + 0.001)
        x = x + job.server.lr * delta
    return x
