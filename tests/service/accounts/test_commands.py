import re
from datetime import date, timedelta

import pytest

from tests.service.accounts.owner import bearer


def test_a_new_key_is_alone_on_standard_output_and_never_shown_again(owner):
    made = owner.attempt("keys", "create", "--account", "acme", "--name", "CI")
    assert re.fullmatch(r"so_\w{61}\n", made.stdout)
    assert "Keys are now on" in made.stderr
    [listed] = owner.listing("keys", "list")
    assert made.stdout.startswith(listed["id"])
    assert (listed["account"], listed["name"], listed["revoked"]) == ("acme", "CI", None)
    assert made.stdout[-20:-1] not in owner.run("keys", "list") + str(listed)


def test_a_key_is_revoked_by_its_id_or_by_itself(owner):
    keys = [owner.key(), owner.key(), owner.key("other")]
    owner.run("keys", "revoke", owner.listing("keys", "list")[0]["id"])
    owner.run("keys", "revoke", f" {keys[2]}\r\n")
    assert [bool(key["revoked"]) for key in owner.listing("keys", "list")] == [True, False, True]
    assert [account["keys"] for account in owner.listing("accounts", "list")] == [1, 0]
    assert len(owner.listing("keys", "list", "--account", "acme")) == 2
    assert "no key has the id `so_1`" in owner.refused("keys", "revoke", "so_1")


def test_set_changes_only_the_figures_that_it_is_given(owner):
    def after(*flags):
        owner.run("accounts", "set", "acme", *flags)
        [account] = owner.listing("accounts", "list")
        return account["credits"], account["rate"]

    assert after() == (None, None)
    assert after("--credits", "10,000") == (10_000, None)
    assert after("--rate", "120") == (10_000, 120)
    assert owner.run("accounts", "list").splitlines()[1].split()[:3] == ["acme", "10,000", "120"]
    assert after("--credits", "0") == (0, 120)
    assert after("--credits", "unlimited", "--rate", " Unlimited") == (None, None)


@pytest.mark.parametrize(
    "flag",
    ["--rate=0", *(f"--credits={n}" for n in ("-1", "+5", "1,5", "10.000", "1e3", "", "9" * 30))],
)
def test_a_figure_that_could_be_misread_is_refused(owner, flag):
    assert "give a whole number" in owner.refused("accounts", "set", "acme", flag)
    assert not owner.data_dir.exists()


@pytest.mark.usefixtures("either_database")
def test_a_name_as_people_type_it_is_one_account(owner):
    for name in ("Café team", " café  TEAM ", "Cafe\u0301\u00a0team"):
        owner.key(name)
    [account] = owner.listing("accounts", "list")
    assert (account["name"], account["keys"]) == ("Café team", 3)
    assert "Café team" in owner.refused("usage", "--account", "Cafe team")


@pytest.mark.parametrize(
    ("name", "cause"), [(" ", "is empty"), ("a" * 65, "at most 64"), ("a\x1b[2J", "does not print")]
)
def test_a_bad_name_makes_nothing(owner, name, cause):
    assert cause in owner.refused("keys", "create", "--account", name)
    assert owner.listing("accounts", "list") == []


def test_listings_of_nothing_are_empty_and_make_no_folder(owner):
    for words in (["keys", "list"], ["accounts", "list"], ["usage"]):
        assert owner.listing(*words) == []
        assert str(owner.data_dir) in owner.attempt(*words).stderr
    assert "no database yet" in owner.refused("backup", owner.data_dir / "copy.db")
    assert not owner.data_dir.exists()


@pytest.mark.usefixtures("either_database")
def test_usage_sums_each_account_s_day(owner, start_fake):
    ours, theirs = owner.key(), owner.key("other")
    server = start_fake()
    replies = [server.post(**bearer(key)).json() for key in (ours, ours, theirs)]
    [day] = owner.listing("usage", "--account", "acme")
    assert (day["requests"], day["questions"], day["credits"]) == (2, 6, 6)
    assert day["input_tokens"] == 2 * replies[0]["usage"]["input_tokens"]
    assert [day["account"] for day in owner.listing("usage")] == ["acme", "other"]
    owner.sql("UPDATE days SET day = ?", str(date.fromisoformat(day["day"]) - timedelta(30)))
    assert owner.listing("usage") == []
    assert len(owner.listing("usage", "--days", 32)) == 2
