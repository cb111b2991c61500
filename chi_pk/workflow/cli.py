"""The ``chi-pk`` command. Each command imports what it needs, so that ``--help`` is instant."""

import enum
import traceback
from pathlib import Path
from typing import Any

import click

import chi_pk


class Status(enum.IntEnum):
    NOT_CONVERGED = 1
    BAD_INPUT = 2
    FAILURE = 3
    INTERRUPTED = 130


class Commands(click.Group):
    """Gives each way of failing its own exit status. Click would give 1 to all of them."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort):
            status, message = Status.INTERRUPTED, "Interrupted."
        except (ValueError, FileNotFoundError, NotADirectoryError) as error:
            status, message = Status.BAD_INPUT, f"Error: {error}"
        except (OSError, RuntimeError) as error:
            status, message = Status.FAILURE, f"Error: {error}"
        except Exception:
            status, message = Status.FAILURE, traceback.format_exc()
        click.echo(message, err=True)
        ctx.exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(chi_pk.__version__, prog_name="chi-pk")
def main() -> None:
    """Pharmacokinetic and pharmacodynamic modelling.

    \b
    Exit status:
      0    success
      1    the run did not converge
      2    bad input
      3    any other failure
      130  stopped by Ctrl-C
    """


@main.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="chi-pk-demo",
    show_default=True,
    help="Folder for the results. Earlier results in it are kept.",
)
@click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True)
@click.pass_context
def demo(ctx: click.Context, out: Path, seed: int) -> None:
    """Sample the population posterior of the theophylline study."""
    from chi_pk.workflow.demo import run_demo

    result = run_demo(out, seed)
    click.echo(result.table.to_string())
    click.echo(f"\nPosterior: {result.posterior_path}\nPlots:     {result.page_path}")
    for finding in result.verdict.findings:
        click.echo(f"Warning: {finding}", err=True)
    if not result.verdict.converged:
        ctx.exit(Status.NOT_CONVERGED)
