import json
import shlex

import pytest
from click.testing import CliRunner

from rillfold.cli import COMMANDS, main

DEFINITION = """
time = "time"
[metrics.sales]
aggregate = "sum"
field = "n"
by = ["shop"]
[[feeds]]
feed = "shop:{shop}"
id = "{n}"
"""
EVENTS = 'time,shop,n\n2026-01-01 00:10,a,1000\n2026-01-01 02:10,"b\x1b[2J",250\n'


def cli(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.toml").write_text(DEFINITION)
    (tmp_path / "sales.csv").write_text(EVENTS)
    cli("define shop shop.toml")
    assert cli("load shop sales.csv").stdout == "sales.csv: loaded 2 events.\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert command in cli("--help").stdout
    assert cli(f"{command} --help").output


def test_a_series_is_a_table_with_a_plot(loaded):
    assert cli("stats shop sales --every hour --fill").stdout.splitlines() == [
        "time                  value",
        "2026-01-01T00:00:00Z  1,000  " + "█" * 40,
        "2026-01-01T01:00:00Z      0",
        "2026-01-01T02:00:00Z    250  " + "█" * 10,
    ]


def test_users_text_cannot_drive_the_terminal(loaded):
    assert r"b\x1b[2J" in cli("stats shop sales --by shop --order -value").stdout


def test_json_is_what_http_returns(server, loaded):
    store = f"--store {server.url}"
    assert json.loads(cli(f"define cli shop.toml --json {store}").stdout)["name"] == "cli"
    assert json.loads(cli(f"load cli sales.csv --json {store}").stdout)["accepted"] == 2
    for command, target in [
        ("stats cli sales --where shop=a", "/v1/streams/cli/metrics/sales?where.shop=a"),
        ("feed shop:a --limit 5", "/v1/feeds/items?feed=shop:a&limit=5"),
    ]:
        printed = cli(f"{command} --json {store}").stdout
        assert json.loads(printed) == server.request("GET", target).json
        assert "1000" in printed


def test_skipping_bad_rows_lists_them(loaded, tmp_path):
    (tmp_path / "more.csv").write_text("time,shop,n\n2026-01-02,a,x\n2026-01-02,a,5\n")
    assert "line 2, field 'n'" in cli("load shop more.csv", status=1).stderr
    result = cli("load shop more.csv sales.csv --skip-bad")
    assert "line 2, field 'n'" in result.stderr
    assert result.stdout.splitlines() == [
        "more.csv: loaded 1 event, 1 skipped.",
        "sales.csv: loaded 0 events, 2 loaded before.",
    ]


def test_listing_and_dropping(loaded):
    assert "sales" in cli("streams").stdout
    cli("drop shop", status=1)
    cli("drop shop --yes")
    assert json.loads(cli("streams --json").stdout) == {"streams": []}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("define shop absent.toml", "absent.toml cannot be read"),
        ("define shop sales.csv", "not valid TOML or JSON"),
        ("load shop absent.csv", "absent.csv"),
        ("load shpo sales.csv", "Did you mean 'shop'"),
        ("stats shop sales --from 2026-01-01T00:30", "nearest that works"),
        ("feed a --store elsewhere", "no store at elsewhere"),
        ("feed a --plugin absent_module", "cannot be imported"),
    ],
)
def test_a_failure_names_its_cause(loaded, line, message):
    assert message in cli(line, status=1).stderr


def test_drop_takes_json_too(loaded):
    assert json.loads(cli("drop shop --yes --json").stdout) == {}
