"""Dates as people write them. Other spellings are rewritten as ISO 8601, which pandas reads."""

import re
from datetime import UTC, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd

from bayesgp.cli.reading import periods
from bayesgp.cli.reading.options import TEXT, Spelling, refuse

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: These are the formats for each --date-order, once every separator has become a space.
#: Y stands for a year of two or four digits.
ORDERS = {"dmy": ["%d %m Y"], "mdy": ["%m %d Y"], "ymd": ["Y %m %d", "Y %b %d", "Y %b"]}
_IN_ANY_ORDER = [
    "%Y %m %d",
    "%Y %b %d",
    "%Y %b",
    "%m %Y",
    "%d %b Y",
    "%b %d Y",
    "%b Y",
    "%G w%V %u",
]

_ISO = r"\d{4}(?:-\d\d-\d\d(?:T\d\d.*| \d\d(?::.*)?)?|[-/]\d\d?|\d{4}(?:T.*)?|)"
_ZONED = r"(?i)[0-9][:T][0-9]{2}.*(?:Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)$"
#: A zone is tried at this many dates, from each side of the changes of the clocks.
_CHANGES = 200
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(?P<day>[^:]*?)"
    r"(?:(?:t|,?\s+)(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?|(?= ?[ap]\.?m\b))"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)?)?$"
)
#: These formats give dates that are also numbers. Each maps to the --date-order that chooses it.
_NUMERIC_FORMS = {
    "%Y%m%d": ["ymd"],
    "%Y%m%d%H": ["ymd"],
    "%Y%m%d%H%M": ["ymd"],
    "%Y%m%d%H%M%S": ["ymd"],
    "%Y%m": ["ymd"],
    "%Y.%m": ["ymd"],
    "%d%m%Y": ["dmy"],
    "%m%d%Y": ["mdy"],
    "%m.%Y": ["dmy", "mdy"],
}
_FIELDS = {
    ".": r"\.",
    "%Y": periods.YEAR,
    "%m": "(?:0[1-9]|1[0-2])",
    "%d": "(?:0[1-9]|[12][0-9]|3[01])",
    "%H": "(?:[01][0-9]|2[0-3])",
    "%M": "[0-5][0-9]",
    "%S": "[0-5][0-9]",
}


def numeric_forms(text: pd.Series) -> dict[str, str]:
    """Find the ways in which a column of numbers, such as 20240131, could be dates.

    The result maps a --date-order to a `strptime` format that fits at least 80% of the first cells.
    """
    sample = text.dropna().head(periods.SAMPLE_CELLS)
    found: dict[str, str] = {}
    for form, orders in _NUMERIC_FORMS.items():
        pattern = "".join(_FIELDS[field] for field in re.findall(r"%.|\.", form))
        if sample.size and sample.str.fullmatch(pattern).mean() >= periods.USUAL_SHARE:
            found |= dict.fromkeys(orders, form)
    return found


def read_dates(text: pd.Series, spelling: Spelling) -> pd.Series:
    """Read `text` as dates, with NaT where a cell is not one.

    Dates with offsets from UTC get a zone that has those. A column whose order of day and month,
    or whose century, is in doubt raises a `ValueError` that names the flag to settle it.
    """
    if spelling.date_unit:
        text = periods.with_letter(text, spelling.date_unit)
    if form := numeric_forms(text).get(spelling.date_order or "ymd"):
        return pd.to_datetime(text, format=form, errors="coerce")
    dates = _from_iso(iso := text.where(text.str.fullmatch(_ISO, na=False)))
    if (others := text[dates.isna()].dropna()).size:
        iso = iso.where(dates.notna()).fillna(_as_iso(others, spelling))
        dates = _from_iso(iso)
    zoned = text.str.contains(_ZONED, na=False) & dates.notna()
    if not zoned.any():
        return dates.dt.tz_localize(None)
    refuse(text[dates.notna() & ~zoned], "has no time zone, but other dates do")
    spans = text.str.extract(r"(?:^|[ T])(\d\d:\d\d) ?- ?(\d\d:\d\d)$").dropna()
    ends = spans[1][spans[1] > spans[0]]
    if ends.nunique() > 2 or (ends > "12:00").any():  # no place has such offsets from UTC
        refuse(text[ends.index], "looks like a span of time: keep its start or its end")
    return dates.dt.tz_convert(_zone_of(dates.dropna(), iso))


def on_clock(dates: pd.Series, spelling: Spelling) -> pd.Series:
    """Dates with a time zone, in the time that --clock names; any other column as it is."""
    if not (spelling.clock and isinstance(dates.dtype, pd.DatetimeTZDtype)):
        return dates
    return dates.dt.tz_localize(None) if spelling.clock == "local" else dates.dt.tz_convert("UTC")


def _zone_of(dates: pd.Series, iso: pd.Series) -> tzinfo:
    """A zone whose clocks show what the cells do, so that it also knows their next changes."""
    shown = _from_iso(iso[dates.index].str.replace(r"(Z|[+-]\d\d(:?\d\d)?)$", "", regex=True))
    offsets = (shown - dates)[dates.sort_values().index]
    if offsets.nunique() == 1:
        return timezone(offsets.iloc[0])
    telling = offsets[(offsets != offsets.shift(1)) | (offsets != offsets.shift(-1))].head(_CHANGES)
    for zone in map(
        ZoneInfo, sorted(available_timezones(), key=lambda name: ("/" not in name, name))
    ):
        if all(dates[row].tz_convert(zone).utcoffset() == own for row, own in telling.items()):
            return zone
    return UTC


def _from_iso(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)


def _as_iso(text: pd.Series, spelling: Spelling) -> pd.Series:
    parts = periods.as_days(text.str.casefold()).str.extract(_PARTS)
    words = parts["day"].where(parts["day"].str.contains("[0-9]"))  # pandas would read "today"
    words = words.str.replace(rf"({MONTHS})[a-z]*", r" \1 ", regex=True)
    words = words.str.replace(r"(\d)(?:st|nd|rd|th)\b", r"\1", regex=True)
    days = _days(words.str.replace(r"[-/.,\s]+", " ", regex=True).str.strip(), text, spelling)

    hour, half = parts["hour"].astype(float).fillna(0), parts["half"]
    hour = hour.where(half.isna(), hour.where(hour <= 12) % 12 + 12 * (half == "p"))
    minutes = parts["rest"].fillna("").replace("", ":00").str.replace(",", ".")
    clock = hour.astype("Int64").astype(TEXT).str.zfill(2) + minutes
    zone = parts["zone"].str.replace("^[a-z]+$", "Z", regex=True).str.lstrip("utcgm").fillna("")
    return days.dt.strftime("%Y-%m-%dT").astype(TEXT) + clock + zone


def _days(words: pd.Series, text: pd.Series, spelling: Spelling) -> pd.Series:
    """Read the days in one order for the whole column: the one given, or the one that fits best."""
    if spelling.date_order:
        choices = [[*ORDERS[spelling.date_order], *_IN_ANY_ORDER]]
    else:
        choices = [[*_IN_ANY_ORDER, forms[0]] for forms in ORDERS.values()]
    readings = [_first_match(words, forms, spelling.first_year) for forms in choices]
    most = max(reading["day"].count() for reading in readings)
    best, *rivals = (reading for reading in readings if reading["day"].count() == most)
    short = best["short"] & (spelling.first_year is None)
    for rival in rivals:
        differs = (rival["day"] != best["day"]) & best["day"].notna()
        also = ", and the century with --first-year" if short.any() else ""
        refuse(
            text[differs],
            f"could have its day or its month first: settle it with --date-order dmy or mdy{also}",
        )
    refuse(text[short], "has no century: give --first-year, as in 1950 for the years 1950 to 2049")
    return best["day"]


def _first_match(words: pd.Series, forms: list[str], first_year: int | None) -> pd.DataFrame:
    """Read each day by the first form that fits, and note whether its year had only two digits."""
    distinct = pd.Series(words.dropna().unique(), dtype=TEXT)

    def read(year: str) -> pd.Series:
        days = pd.Series(pd.NaT, distinct.index, "datetime64[us]")
        for form in forms:
            spelt = " ".join(year if field == "Y" else field for field in form.split())
            found = pd.to_datetime(distinct, format=spelt, errors="coerce")
            if "%G" in form:  # pandas 2 reads a 53rd week that does not exist as the next year's
                found = found.where(found.dt.strftime("%G") == distinct.str[:4])
            days = days.fillna(found)
        return days

    days = read("%Y")
    short = read("%y")[days.isna()].dropna()
    if first_year is not None:
        years = first_year + (short.dt.year - first_year) % 100
        fields = {"year": years, "month": short.dt.month, "day": short.dt.day}
        short = pd.to_datetime(fields, errors="coerce")
    found = pd.DataFrame({"day": days.fillna(short), "short": distinct.index.isin(short.index)})
    found = found.set_axis(distinct).reindex(words).set_axis(words.index)
    return found.assign(short=found["short"].eq(True))
