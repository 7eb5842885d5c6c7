"""Rewords the library's messages, which give Python, so that they give the command's flags."""

import re
from dataclasses import replace
from typing import Any

from bayesgp.checks.findings import Report
from bayesgp.cli.kernel_text import KERNEL_PARTS
from bayesgp.data.columns import CONVERT_TEXT

#: What the library's functions and their arguments are called here. Patterns apply in order.
_CALLS = {
    r"\bbg\.loo and bg\.compare\b": "the scores of bayesgp compare",
    r"\bbg\.(loo|compare)\b": "bayesgp compare",
    r"\bgive bg\.check a horizon\b": "run bayesgp check with --horizon",
    r"\blabels them as by\b": "labels them as --by",
    r"\bgive by=\[\]": "give --by with no column",
    r"\bleave holidays out\b": "leave out --holidays",
    r"\bgive it as X\b": "give it with --future FILE",
    r"^X has\b(?=.* steps$)": "--future has",
    r"\ba pd\.Timedelta, or a pandas offset or its alias\b": "or a pandas alias",
    r"\bgive a step, such as step='?([\w.+-]+)'?": r"give a step, such as --step \1",
    r"^(horizon|step) must\b": r"--\1 must",
    r"\bbg\.(fit|predict|check)\b": r"bayesgp \1",
    r"""\bmethod=["'](\w+)["']""": r"--method \1",
    r"\b(raise|lower) (draws|cores)\b": r"\1 --\2",
    r"\bgive initvals\b": "give priors near the values that you expect",
    r"\bit needs predictive=True, and\b": "it needs",
    r"\bfit with predictive=True\b": "fit it again with bayesgp fit",
    r"\btarget_accept\b(?!')": "--target-accept",
    r"^ci_prob\b": "--ci-prob",
    r"^(draws|cores|component|derivative) must\b": r"--\1 must",
    r"\b(component|derivative)=": r"--\1",
    r"\bas True and False, or as a categorical of both\b": "as 0 and 1, with no cell left blank",
    r"\bgive X the column\b": "give a file with the column",
    r"\bgive row_data=\{'(exposure|trials)': \.\.\.\}": r"give --\1",
    r"\bleave out y and row_data\b": "leave out --exposure and --trials",
    r"\bhas no row data called '(\w+)'.*": r"takes no --\1",
    r"\bleave out y and noise_sd\b": "leave out --noise-sd",
    r"(^|give )noise_sd\b": r"\1--noise-sd",
    r"Use tz_localize;": "Add Z or an offset such as +01:00 to each;",
    r"\bput NaN in its place\b": "give it as --missing",
    r"\bdrop the time zone with \.tz_localize\(None\)": "give --clock local",
    r"\buse \.tz_convert\('UTC'\)": "give --clock utc",
    r"(holds dates with a time zone, but the model has dates)$": r"\1: give --clock local",
    r"\bconvert it with pd\.to_datetime\(.*\)": "write it like 2024-01 or 2024-01-31",
    re.escape(CONVERT_TEXT): "Write dates like 2024-01-31 and numbers like 1.5",
}
_KERNEL_PARTS = "|".join(KERNEL_PARTS)
#: How flags describe a model. One that comes from --model is in Python, so these do not apply.
_MODELS: dict[str, Any] = {
    r"\breal_values=\[(\S+)\]": r"--real \1",
    r"\bpd\.Timedelta\(": "Timedelta(",
    r"\bbg\.auto_gp\(X, y\)": "--kernel auto",
    r"""\bsolver=["'](\w+)["']""": r"--solver \1",
    r"(noise=)?\bbg\.StudentTNoise(\(\))?|^StudentTNoise": "--noise student-t",
    r"(noise=)?\bbg\.VaryingNoise(\(\))?": "--noise varying",
    r"""(noise=)?\bbg\.GroupNoise\((["'].*?["'])(, error_bars=sd)?\)""": r"--noise-by \2",
    r"""\bmean=bg\.Levels\(["'].*?["']\)""": "--mean linear",
    r"\bbg\.Levels\b": "--mean linear",
    r"\bbg\.Slopes, which a formula writes as\b": "slopes, which --formula writes as",
    r"\bor use bg\.GP, which models them together": "or give --kernel, to model them together",
    r"^auto_gp\b": "--kernel auto",
    r"(likelihood=)?\bbg\.(Poisson|Bernoulli|Gamma|Tweedie|Beta|Ordinal)\(\)": (
        lambda match: f"--likelihood {match[2].lower()}"
    ),
    r"\bgive y as pd\.Categorical\(.*\)": "give --classes, from the lowest to the highest",
    r"\btakes no (\w+?)s?: use bg\.GP, or s\(\) in a formula": r"takes no --\1: give --kernel",
    r"(likelihood=)?\bbg\.NegativeBinomial\(\)": "--likelihood negative-binomial",
    r"\bbg\.Binomial\(trials\)": "--likelihood binomial with --trials COLUMN",
    r"\bthe other link\b": r"\g<0> in a --model file",
    r"\bbg\.KnownNoise\(sd, extra=None\)": "--extra-noise",
    r"\bbg\.KnownNoise(\(sd\))?": "--noise-sd COLUMN",
    r"\buse noise=None\b": "leave out --noise-sd",
    r"\(noise=None\), or widen its prior": "(the default), or widen its prior in a --model file",
    r"\(noise=None\)": "(the default)",
    r"\bVaryingNoise\(on=\.\.\.\)": r"\g<0> in a --model file",
    r"\bSee that on= covers\b": "If a --model file gave on=, see that it covers",
    r"\blower df if you fixed it": r"\g<0> in a --model file",
    r"""\btransform=["'](\w+)["']""": r"--transform \1",
    r"\bnp\.log\((\w+)\)": r"the log of \1",
    r"\bscipy\.special\.logit\((\w+)\)": r"the logit of \1",
    r"\bUse a bg\.GP\b": "Use a GP, with --kernel",
    r"\buse a LinearModel\b": r"\g<0> in a --model file",
    r"\bweight_scale with intercept=False": r"\g<0>, in a --model file",
    r"\bUse 'auto'$": "Use --solver auto",
    r"\bto (the|a GP's) kernel\b": "to --kernel",
    rf"\bbg\.({_KERNEL_PARTS})\b": r"\1",
    r"\bpm\.(LogNormal|HalfNormal|Gamma|InverseGamma|Exponential|Uniform)\.dist\b": r"\1",
    r"\bpm\.\w+\.dist\([^)]*\)": r"\g<0> in a --model file",
}


def in_flags(message: str, has_model_file: bool = False) -> str:
    """Return `message` with flags in place of Python, except for what a model file would hold."""
    for phrase, flags in (_CALLS if has_model_file else _CALLS | _MODELS).items():
        message = re.sub(phrase, flags, message)
    return message


def report_in_flags(report: Report, has_model_file: bool) -> Report:
    """Return `report` with every finding reworded by `in_flags`."""
    findings = {
        name: replace(
            finding,
            evidence=in_flags(finding.evidence, has_model_file),
            remedy=in_flags(finding.remedy, has_model_file),
        )
        for name, finding in report.findings.items()
    }
    return replace(report, findings=findings)
