from types import SimpleNamespace

import pytest

from ortdiff import cli


@pytest.fixture
def run(capsys):
    def run(arguments):
        status = cli.run(arguments.split())
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run
