"""Save a release's traces and answers: `python -m tests.release.record format_N`, on its commit."""

import json
import pickle
import sys
from pathlib import Path

import bayesgp as bg
from tests.release import cases


def record(release):
    folder, answers = Path(__file__).parent / release, {}
    folder.mkdir()  # a release's files are never rewritten
    for name in cases.RELEASES[release]:
        bg.save(idata := cases.fitted(name), folder / f"{name}.nc")
        answers[name] = {
            "numbers": cases.numbers(name, idata),
            "verdicts": cases.verdicts(idata),
            "log_likelihood": cases.log_likelihood(name, idata),
        }

    X, new = (table[["u", "v"]] for table in (cases.TABLE, cases.NEW))
    regressor = cases.regressor().fit(X, cases.TABLE.y)
    classifier = cases.classifier().fit(X, cases.TABLE.state)
    predictor = bg.Predictor(regressor.idata_)
    for name, pickled, answer in [
        ("regressor", regressor, regressor.predict(new)),
        ("classifier", classifier, classifier.predict_proba(new)),
        ("predictor", predictor, predictor.moments(new).sd),
    ]:
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(pickled))
        answers[name] = answer.tolist()
    answers |= {"signatures": cases.signatures(), "flags": cases.flags()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    record(sys.argv[1])
