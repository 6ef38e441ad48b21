import click

from systemone.cli.options import database_options, find_settings


@click.command()
@click.option("--force", is_flag=True, help="Reload even if that drops a question that is in use.")
@database_options
def reload(force: bool, data_dir: str | None, config: str | None) -> None:
    """Make the running server read its calibrations and classifiers again, as SIGHUP does.

    It reaches every server that uses the data folder. If a file is bad, that server keeps what it
    had, and the command says why and exits with 1.
    """
    from systemone.config.loading import data_folder
    from systemone.server.control import ask_servers

    command = "reload --force" if force else "reload"
    replies = ask_servers(data_folder(find_settings(data_dir, config)), command)
    for reply in replies:
        outcome = "reloaded" if reply.ok else "keeps what it had loaded"
        click.echo(f"{reply.url} {outcome}:\n{reply.text}", err=not reply.ok)
    if not all(reply.ok for reply in replies):
        raise SystemExit(1)
