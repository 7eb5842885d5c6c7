"""Save a release's traces and answers: `python -m tests.release.record FOLDER`, on its commit."""

import json
import pickle
import sys
from pathlib import Path

import bayesgp as bg
from tests.release import cases


def record(folder):
    answers = {}
    for name in cases.CASES:
        with (folder / f"{name}.nc").open("x"):  # a release's files are never rewritten
            idata = cases.fitted(name)
        bg.save(idata, folder / f"{name}.nc")
        answers[name] = {"numbers": cases.numbers(name, idata), "verdicts": cases.verdicts(idata)}

    regressor = cases.regressor().fit(cases.TABLE[["u", "v"]], cases.TABLE.y)
    (folder / "regressor.pickle").write_bytes(pickle.dumps(regressor))
    answers["regressor"] = regressor.predict(cases.NEW[["u", "v"]]).tolist()
    answers |= {"signatures": cases.signatures(), "flags": cases.flags()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
