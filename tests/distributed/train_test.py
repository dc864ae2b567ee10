#!/usr/bin/env python3
"""`mpirun ferry ...` against one process. CTest gives the two programs as FERRY and MPIRUN."""

import array
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

FERRY, MPIRUN = os.environ["FERRY"], os.environ["MPIRUN"]
FORMAT_1 = Path(__file__).resolve().parent.parent / "cli/format-1"
TINY = "--embed 8 --hidden 8 --dropout 0 --warmup 3 --save-every 4 --device cpu"
# Neither batch can be shared evenly, and 2 leaves a third rank nothing.
CHAR = f"train char-rnn --text text --seq-len 6 --batch 5 {TINY}"
CHAR_PARTS = f"train char-rnn --text text --seq-len 6 --batch 2 --accumulate 3 --cell gru {TINY}"
PAIRS = f"train seq2seq --pairs pairs --valid-pairs valid --subwords 30 --batch 7 {TINY}"
PAIR_PARTS = (
    f"train seq2seq --preset reference --pairs pairs --batch 2 --accumulate 2 "
    f"--teacher-forcing 0.5 {TINY}"
)
ENDLESS = f"{CHAR} --steps 1000000".replace("--save-every 4", "--save-every 20")


def tensors(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {
        name: array.array(
            {"F32": "f", "I64": "q"}[entry["dtype"]], data[start:][slice(*entry["data_offsets"])]
        )
        for name, entry in header.items()
    }


def reports(out):
    path = Path(out, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def words(ranks, command):
    return [MPIRUN, "-n", str(ranks)] * (ranks > 1) + [FERRY, *command.split()]


def each(*commands):
    """One rank for each command."""
    return [MPIRUN, *" : ".join(f"-n 1 FERRY {command}" for command in commands).split()]


def run(command, **variables):
    command = [FERRY if word == "FERRY" else word for word in command]
    # Otherwise mpirun idles for seconds after a rank has failed.
    environment = os.environ | {"OMPI_MCA_odls_base_sigkill_timeout": "0"} | variables
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment,
        timeout=120,
    )


def ranks_of(mpirun):
    """Process ids, by rank."""
    found = {}
    for task in Path(f"/proc/{mpirun.pid}/task").iterdir():
        for pid in (task / "children").read_text().split():
            variables = Path(f"/proc/{pid}/environ").read_text()
            found[int(variables.split("OMPI_COMM_WORLD_RANK=")[1].split("\0")[0])] = int(pid)
    return found


class Training(unittest.TestCase):
    def setUp(self):
        folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, folder)
        os.chdir(folder)
        generator = random.Random(1)
        known = "ein hund läuft über die grüne wiese".split()
        lines = [generator.choices(known, k=generator.randint(1, 7)) for _ in range(40)]
        rows = [f"{' '.join(line)}\t{' '.join(reversed(line))}\n" for line in lines]
        for name, part in {"text": rows[:6], "pairs": rows[:29], "valid": rows[29:]}.items():
            Path(name).write_text("".join(part), encoding="utf-8")

    def succeed(self, command):
        done = run(command)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def refuse(self, command, *parts, status=1):
        """It must end the job with one message."""
        done = run(command)
        messages = [line for line in done.stderr.splitlines() if line.startswith("ferry:")]
        self.assertEqual((done.returncode, len(messages)), (status, 1), done.stderr)
        for part in parts:
            self.assertIn(part, messages[0])

    def assert_same_run(self, out, expected, tolerance=2e-5):
        for file in ("checkpoint.safetensors", "model.safetensors"):
            ours, theirs = tensors(f"{out}/{file}"), tensors(f"{expected}/{file}")
            self.assertEqual(ours.keys(), theirs.keys())
            for name, values in ours.items():
                self.assertEqual(len(values), len(theirs[name]), name)
                error = max(abs(a - b) for a, b in zip(values, theirs[name], strict=True))
                self.assertLessEqual(error, tolerance, f"{name} in {out}/{file}")
        for ours, theirs in zip(reports(out)[-2:], reports(expected)[-2:], strict=True):
            for key in {"step", "tokens", "valid_loss", "valid_bleu"} & theirs.keys():
                self.assertAlmostEqual(ours[key], theirs[key], delta=tolerance, msg=key)

    def start(self, ranks, command):
        """Returns once it has saved a step."""
        with Path("log").open("w") as log:
            job = subprocess.Popen(
                words(ranks, f"{command} --out run"), stdin=subprocess.DEVNULL, stderr=log
            )
        self.addCleanup(job.wait)
        self.addCleanup(job.terminate)
        while len(reports("run")) < 2:
            self.assertIsNone(job.poll(), Path("log").read_text())
            time.sleep(0.01)
        return job

    def test_two_and_three_ranks_give_the_weights_of_one(self):
        for kind, command in enumerate([CHAR, CHAR_PARTS, PAIRS, PAIR_PARTS]):
            for ranks in (1, 2, 3):
                with self.subTest(command=command, ranks=ranks):
                    done = self.succeed(words(ranks, f"{command} --steps 12 --out {kind}-{ranks}"))
                    self.assertEqual(done.stderr.count("finished at step 12"), 1)
                    self.assertEqual(done.stderr.count("valid "), 3)
                    self.assert_same_run(f"{kind}-{ranks}", f"{kind}-1")
                    self.assertAlmostEqual(
                        reports(f"{kind}-{ranks}")[-1]["loss"], reports(f"{kind}-1")[-1]["loss"], 4
                    )

    def test_bleu_and_patience_are_those_of_one_rank(self):
        flags = "--valid-pairs pairs --valid-bleu --lr 0.05 --hidden 16 --steps 60 --device cpu"
        self.succeed(words(1, f"train seq2seq --pairs pairs --embed 8 {flags} --out start"))
        still = f"{PAIRS.replace('--hidden 8', '')} --init start --lr 0 --steps 99 --patience 2"
        for ranks in (1, 3):
            done = self.succeed(words(ranks, f"{still} --out {ranks}"))
            self.assertIn("finished at step 12, as validation no longer improves", done.stderr)
        self.assertGreater(reports("1")[-1]["valid_bleu"], 0)
        self.assert_same_run("3", "1")

    def test_a_checkpoint_resumes_with_other_ranks_that_cannot_see_it(self):
        for kind, command in enumerate([f"{CHAR} --weight-dropout 0.3", PAIRS]):
            self.succeed(words(1, f"{command} --steps 16 --out whole-{kind}"))
            self.succeed(words(3, f"{command} --steps 4 --out {kind}"))
            rest = f"{command} --steps 12 --resume"
            self.succeed(each(f"{rest} --out {kind}", f"{rest} --out elsewhere"))
            self.succeed(words(1, f"{command} --steps 16 --resume --out {kind}"))
            self.assert_same_run(str(kind), f"whole-{kind}")
        self.assertFalse(Path("elsewhere").exists())

    def test_a_checkpoint_of_format_1_resumes_on_ranks(self):
        shutil.copytree(FORMAT_1 / "char-rnn", "old")
        Path("text").write_text("grün ist das 中 😀\n" * 30, "utf-8")
        flags = "--preset reference --embed 6 --hidden 8 --batch 4 --seq-len 8 --dropout 0.1"
        command = f"train char-rnn --text text {flags} --lr 0.03 --steps 25 --resume --out old"
        self.succeed(words(3, f"{command} --device cpu"))
        self.assertEqual(tensors("old/checkpoint.safetensors")["optimizer_steps"][0], 25)
        self.assertLess(reports("old")[-1]["valid_loss"], 1.8)  # from 2.02

    def test_killing_a_rank_ends_the_job_and_it_resumes_to_the_same_bits(self):
        noisy = ENDLESS.replace("--dropout 0", "--dropout 0.2")
        job = self.start(3, noisy)
        os.kill(ranks_of(job)[1], signal.SIGKILL)
        self.assertEqual(job.wait(timeout=60), 128 + signal.SIGKILL)
        saved = tensors("run/checkpoint.safetensors")["optimizer_steps"][0]
        self.assertGreater(saved, 0)
        rest = noisy.replace("1000000", str(saved + 40))
        self.assertEqual(
            self.succeed(words(3, f"{rest} --resume --out run")).stderr.count("valid "), 2
        )
        self.succeed(words(3, f"{rest} --out whole"))
        self.assert_same_run("run", "whole", tolerance=0)

    def test_a_signal_to_one_rank_stops_all_at_one_step(self):
        job = self.start(2, ENDLESS)
        os.kill(ranks_of(job)[1], signal.SIGTERM)
        self.assertEqual(job.wait(timeout=60), 128 + signal.SIGTERM)
        step = tensors("run/checkpoint.safetensors")["optimizer_steps"][0]
        self.assertEqual(Path("log").read_text().count(f"stopped and saved at step {step};"), 1)

    def test_ranks_that_differ_are_refused(self):
        Path("other").write_text(Path("text").read_text("utf-8")[::-1], "utf-8")
        char, pairs = f"{CHAR} --out run", f"{PAIR_PARTS} --out run"
        self.refuse(each(char, char.replace("--text text", "--text other")), "differ in", "data")
        self.refuse(each(char, f"{char} --lr 0.5"), "differ in lr", "rank 1 has 0.5")
        self.refuse(each(pairs, f"{pairs} --label-smoothing 0.2"), "label-smoothing")
        self.assertFalse(Path("run").exists())

    def test_an_error_anywhere_is_told_once(self):
        char = f"{CHAR} --out run"
        self.refuse(each(char, char, char.replace("--text text", "--text no")), "rank 2: ", "no")
        self.refuse(words(2, f"{CHAR} --out text/run"), "rank 0: cannot make the folder")
        self.refuse(words(2, f"{char} --nonsense"), "--nonsense", status=2)
        diverging = f"{char} --lr 1e38 --steps 99".replace("--save-every 4", "--save-every 99")
        self.refuse(words(2, diverging), "ferry: training has diverged", "10 gradients in a row")

    def test_ranks_never_train_apart_without_the_plug_in(self):
        done = run(words(2, f"{CHAR} --out run"), FERRY_MPI_PLUGIN="./none.so")
        self.assertEqual(done.returncode, 1)
        self.assertIn("one of 2 ranks, but ferry cannot join them", done.stderr)
        self.assertFalse(Path("run").exists())

    def test_another_command_is_done_once_unless_ranks_have_their_own(self):
        char, pairs = (f"info {FORMAT_1}/{kind}" for kind in ("char-rnn", "seq2seq"))
        self.assertEqual(self.succeed(words(2, char)).stdout, self.succeed(words(1, char)).stdout)
        self.assertEqual(self.succeed(each(char, pairs)).stdout.count('"parameters"'), 2)


if __name__ == "__main__":
    unittest.main()
