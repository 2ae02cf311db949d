"""The report's Jinja environment, which escapes every value, and how it writes numbers."""

import jinja2

MINUS, UNDEFINED = "\N{MINUS SIGN}", "\N{EN DASH}"


def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"points": points, "gain": gain, "confidence": confidence, "counted": counted}
    return templates


def points(value: float | None) -> str:
    """A score from 0 to 100."""
    return UNDEFINED if value is None else f"{100 * value:z.1f}"


def gain(value: float | None) -> str:
    """A difference in points. One too small for a tenth gets a second decimal, and zero gets no sign."""
    if value is None:
        return UNDEFINED
    if not round(100 * value, 2):
        return "0.0"
    return format(100 * value, "+.1f" if round(100 * value, 1) else "+.2f").replace("-", MINUS)


def confidence(value: float) -> str:
    return f"{value:.2f}" if value >= 0.1 else f"{value:.3f}" if value >= 0.001 else "under 0.001"


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{ending}" if number else f"no {noun}{ending}"
