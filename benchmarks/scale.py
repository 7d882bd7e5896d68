"""How time and memory grow with the fleet, the rounds, a trace and the model. Linux only.

    python benchmarks/scale.py [million week fleet driver actors tenfold arrivals fedbuff]

Every figure comes from the `raysim` command, in a process of its own.
"""

import argparse
import contextlib
import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from memory import family_mib

# In another process: pages shared with this one would flatter the command's PSS.
_READ = """
import raysim, sys
rounds = raysim.load(sys.argv[1]).rounds
print([rounds["wall_seconds"].tolist(), rounds["accepted"].tolist()])
"""


@dataclass(frozen=True)
class Measured:
    seconds: float  # from start to exit
    first_round: float  # seconds from the start to its end
    rounds: list[float]
    updates: list[int]  # accepted in each round
    peak_mib: float  # summed PSS
    driver_mib: float  # the driver actor's peak resident size

    @property
    def round_ms(self) -> float:
        steady = self.rounds[3:-1]
        return 1000 * sum(steady) / len(steady)

    @property
    def update_us(self) -> float:
        return 1e6 * sum(self.rounds[3:-1]) / sum(self.updates[3:-1])


def measure(command: str, job: str, *flags: str, **keys: object) -> Measured:
    """In `keys`, a double underscore stands for a dot."""
    settings = [f"--set={key.replace('__', '.')}={value}" for key, value in keys.items()]
    with tempfile.TemporaryDirectory() as folder:
        out, began, peak, driver = Path(folder, "run"), time.time(), 0.0, 0.0
        words = [sys.executable, "-m", "raysim", command, job, "--out", out, *flags, *settings]
        with Path(folder, "log").open("w") as log:
            process = psutil.Popen(words, stdout=log, stderr=log)
            while process.poll() is None:
                before = time.process_time()
                peak, driver = max(peak, family_mib(process)), max(driver, _drivers_peak(out))
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(max(0.3, 20 * (time.process_time() - before)))
        seconds = time.time() - began
        if json.loads((out / "run.json").read_text())["status"] != "finished":
            sys.exit(Path(folder, "log").read_text())
        rounds, updates = json.loads(subprocess.check_output([sys.executable, "-c", _READ, out]))
        # Counted back from the last write of the table, which comes after the last round.
        written = max(part.stat().st_mtime for part in (out / "rounds.parquet").iterdir())
    return Measured(seconds, written - began - sum(rounds[1:]), rounds, updates, peak, driver)


def _drivers_peak(out: Path) -> float:
    with contextlib.suppress(OSError, IndexError):
        pid = json.loads((out / "run.json").read_text())["actors"][0]["pid"]
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return 0.0


def sized(clients: int) -> dict[str, object]:
    return {
        "segments__urban__clients": clients * 7 // 10,
        "segments__rural__clients": clients * 3 // 10,
    }


def million() -> None:
    run = measure("run", "million")
    print(
        f"million: first round after {run.first_round:.1f} s, {run.round_ms:.0f} ms a round, "
        f"{run.seconds:.0f} s in all, {run.peak_mib:,.0f} MiB"
    )


def week() -> None:
    plan = measure("plan", "million", rounds=2000)
    print(f"a planned week: {plan.seconds:.0f} s, {plan.peak_mib:,.0f} MiB")


def fleet() -> None:
    """A cohort of 20, which even 1,000 of these phones can nearly always fill."""
    for clients in (1000, 100_000):
        run = measure(
            "run", "million", rounds=300, round__clients=20, evaluate__every=0, **sized(clients)
        )
        print(f"{clients:,} clients: {run.round_ms:.1f} ms a round")


def driver() -> None:
    """An mlp of 11 million parameters."""
    keys = {"model": '{kind="mlp",hidden=[3300,3300]}', "round": "none", "audit__twins": "[]"}
    keys |= {"local": "{steps=1}", "rounds": "2", "time_scale": "0.01"}
    for clock in ("virtual", "wall"):
        for cohort in (10, 100):
            fleet = f"{{all={{clients={cohort}}}}}"
            run = measure("run", "phones", "--actors=2", clock=clock, segments=fleet, **keys)
            print(
                f"{clock} clock, a cohort of {cohort}: the driver takes "
                f"{run.driver_mib or math.nan:,.0f} MiB, and all processes {run.peak_mib:,.0f}"
            )


def actors() -> None:
    keys = {"rounds": 5, "round": "none", "audit__twins": "[]", "segments": "{all={clients=48}}"}
    run = measure("run", "phones", "--actors=per-client", **keys)
    print(
        f"48 actors: first round after {run.first_round:.0f} s, five in {run.seconds:.0f} s, "
        f"{run.peak_mib:,.0f} MiB"
    )


def tenfold() -> None:
    def tell(what: str, plan: Measured) -> None:
        in_all = f"{plan.seconds:.1f} s in all, {sum(plan.rounds):.2f} s of it in the rounds"
        print(f"a plan of {what}: {in_all}, {plan.peak_mib:,.0f} MiB")

    tell("1 round of 100 clients", measure("plan", "phones", rounds=1))
    for clients in (100_000, 1_000_000):
        tell(f"{clients:,} clients", measure("plan", "million", **sized(clients)))
    for rounds in (1000, 10_000):
        tell(f"{rounds:,} rounds", measure("plan", "phones", rounds=rounds))
    for rows in (100_000, 1_000_000):
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            file.write("client,start,end\n")
            file.writelines(f"d{at % 1000},{at * 3},{at * 3 + 1500}\n" for at in range(rows))
            file.flush()
            traced = f'{{all={{clients=1000,trace={{path="{file.name}"}}}}}}'
            tell(f"{rows:,} trace rows", measure("plan", "phones", segments=traced))


def buffered(buffer: int) -> dict[str, object]:
    """The keys that turn the `million` job into FedBuff, with no evaluation in the timed steps."""
    keys = {"algorithm__name": "fedbuff", "algorithm__buffer": buffer, "evaluate__every": 0}
    return keys | {"round__over_select": "none", "round__interval": "none"}


def arrivals() -> None:
    """Plans, so that only the schedule, the audit and the tables are timed."""
    for working, rounds in ((100, 1000), ("none", 500)):
        for clients in (10_000, 1_000_000):
            keys = buffered(10) | sized(clients)
            plan = measure("plan", "million", rounds=rounds, round__clients=working, **keys)
            who = "all the eligible" if working == "none" else working
            print(f"{clients:,} clients, {who} at work: {plan.update_us:,.0f} µs an arrival")


def fedbuff() -> None:
    """Against the job's own rounds, in which the server also steps on 1,000 updates."""
    rounds = measure("run", "million", rounds=30, evaluate__every=0).update_us
    print(f"rounds of 1,000: {rounds:,.0f} µs an update")
    for buffer, steps in ((1000, 30), (100, 100), (10, 400)):
        each = measure("run", "million", rounds=steps, **buffered(buffer)).update_us
        print(
            f"a buffer of {buffer:,}: {each:,.0f} µs an update, {each / rounds:.1f} times as much"
        )
    small = measure("run", "million", rounds=100, round__clients=10, evaluate__every=0).update_us
    print(f"rounds of 10: {small:,.0f} µs an update")


PARTS = {
    part.__name__: part
    for part in (million, week, fleet, driver, actors, tenfold, arrivals, fedbuff)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    for name in parser.parse_args().parts or PARTS:
        PARTS[name]()
        sys.stdout.flush()
