"""Running one command: its options, its event loop, and the one handler that prints errors.

A command is the function `command` of its module. Its first parameter is the `Invocation`, typer reads the
others, and it may return an exit status. The module's `HELP` arranges its `--help`.
"""

import gc
import importlib
import inspect
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
import uvloop

from logkeel.cli.help import command_class
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import print_error
from logkeel.daemon.allocator import use_one_heap
from logkeel.errors import LogkeelError

Command = Callable[..., Coroutine[Any, Any, int | None]]


def _common_options(
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            envvar="LOGKEEL_CONFIG",
            metavar="FILE",
            help="The YAML configuration file. No file is read unless you name it. Options override its "
            "settings.",
        ),
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The backup: s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or a directory. "
            "Overrides store.url.",
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The store's server, such as a MinIO, if it is not the cloud's own. Overrides "
            "store.endpoint.",
        ),
    ] = None,
    key_file: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="The encryption key. Repeat it for older keys: the first key writes, and all keys read. "
            "Overrides encryption.key_files.",
        ),
    ] = None,
) -> Invocation:
    keys = [str(path) for path in key_file] if key_file else None
    return Invocation(config, {"store.url": store, "store.endpoint": endpoint, "encryption.key_files": keys})


def command_module(name: str) -> ModuleType:
    path = name.replace(" ", ".") if " " in name else f"commands.{name.replace('-', '_')}"
    return importlib.import_module(f"logkeel.cli.{path}")


def load_command(name: str) -> Callable[..., None]:
    """The function to hand to typer."""
    return _with_common_options(command_module(name).command)


def application_of(name: str) -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    application.command(cls=command_class(command_module(name).HELP))(load_command(name))
    return application


def run_command(name: str, arguments: Sequence[str]) -> int:
    application = application_of(name)
    use_one_heap()
    if not gc.isenabled():  # main() turned it off for the imports
        gc.freeze()
        gc.enable()
    try:
        application(list(arguments), prog_name=f"logkeel {name}")
    except SystemExit as ended:
        return ended.code if isinstance(ended.code, int) else 1
    return 0


def _with_common_options(command: Command) -> Callable[..., None]:
    common = inspect.signature(_common_options).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    def run(**values: Any) -> None:
        invocation = _common_options(**{key: values.pop(key) for key in common})
        try:
            status = uvloop.run(command(invocation, **values))
            sys.stdout.flush()
        except LogkeelError as error:
            print_error(error)
            status = error.exit_status
        except BrokenPipeError:  # as with `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 128 + signal.SIGPIPE
        sys.exit(status or 0)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *common.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = command.__doc__
    return run
