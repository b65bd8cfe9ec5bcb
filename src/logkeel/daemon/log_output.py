"""Setting up structlog: JSON for collectors, text for a terminal. Always on standard error."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from logkeel.base.quoting import printable
from logkeel.config.daemon import LoggingSettings


def configure_logging(settings: LoggingSettings, *, quiet: bool = False) -> None:
    """`quiet` is for commands that print their own results: they log only warnings and worse."""
    terminal = sys.stderr.isatty()
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    # Tracebacks are rendered plainly: the rich ones print local variables, and so secrets.
    rendering: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if settings.format == "text" or (settings.format == "auto" and (terminal or quiet)):
        rendering = [
            _on_one_line,
            structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=structlog.dev.plain_traceback),
        ]
    structlog.configure(
        processors=[*shared, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(
            max(level, logging.WARNING) if quiet and level > logging.DEBUG else level
        ),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
    )
    # Libraries log requests, with their credentials, below this level.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    for library in ("aiokafka", "aiobotocore", "azure", "botocore", "gcloud"):
        logging.getLogger(library).setLevel(
            logging.CRITICAL
        )  # logkeel reports each failure once, with its fix


def _on_one_line(_logger: object, _method: str, event: EventDict) -> EventDict:
    """The text renderer prints a message as it is, and messages hold names that others chose."""
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}
