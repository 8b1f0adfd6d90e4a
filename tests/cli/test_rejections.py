import json

import pytest

from dagster_lakechecks import ChecksFailed, Lake, rules
from dagster_lakechecks.cli import main
from tests.support import rows, table


def test_a_rejection_is_listed_resent_and_expired(tmp_path, capsys, monkeypatch):
    def run(*arguments):
        return main([*arguments, "--path", str(tmp_path / "lake")]), "".join(capsys.readouterr())

    checks = [rules.accepted_range("n", min=0, name="plus"), rules.unique("n", name="once")]
    with Lake(path=tmp_path / "lake", keep_rejected=tmp_path / "kept") as lake:
        with pytest.raises(ChecksFailed) as rejected:
            lake.write("t", table(n=[-1, 1]), checks=checks)
        id_ = rejected.value.rejection_id
        assert "--keep-rejected" in run("rejections")[1]
        monkeypatch.setenv("LAKECHECKS_KEEP_REJECTED", str(tmp_path / "kept"))

        assert run("rejections", "t")[1].split("\n")[1].split()[3:] == ["waiting", "t", "2", "plus"]
        assert run("resend", id_, "--fix", "n=abs(n)")[0] == 1
        assert "a column twice" in run("resend", id_, "--fix", "n=abs(n)", "--fix", "n=n + 9")[1]
        code, said = run("resend", id_, "--fix", "n=abs(n)", "--waive", "once=a=b")
        assert (code, "waived (a=b)" in said, "2 rows landed in t." in said) == (0, True, True)

        assert rows(lake, "FROM t") == [(1,), (1,)]
        assert "once: a=b" in run("history")[1]
        assert [each["resent"] for each in json.loads(run("rejections", "--json")[1])] == [True]
        assert "Rejections expired: 1." in run("upkeep", "--keep", "0")[1]
