import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from systemone import BatchPredictor, SetupError, SystemOneError
from systemone.cli import main
from tests.heads.calibrations import TEAM, write_calibration
from tests.service.accounts.owner import Owner

TABLE = pa.table(
    {"text": ["late", None, "broken"], "amount": [2**60, None, None], "error": [1] * 3}
)


@pytest.mark.parametrize("state", [["text"], ["text", "amount"]])
def test_its_rows_are_those_of_batch(server, start_fake, tmp_path, monkeypatch, state):
    monkeypatch.chdir(tmp_path)
    write_calibration(tmp_path / "c.json", server)
    url = start_fake({"calibration": ["c.json"]}).url
    pq.write_table(TABLE, "in.parquet")
    (tmp_path / "q.json").write_text(json.dumps({"team": TEAM}))
    flags = ["--questions", "q.json", "--url", url, *(f"--state={it}" for it in state)]
    CliRunner().invoke(main, ["batch", "in.parquet", "--out", "out.parquet", *flags])
    wanted, predictor = pq.read_table("out.parquet"), BatchPredictor(state, {"team": TEAM}, url=url)

    given = predictor(TABLE)
    assert given.column_names == wanted.column_names
    assert given.drop("error_2").to_pylist() == wanted.drop("error_2").to_pylist()
    assert given["error_2"].is_valid().to_pylist() == [False, True, False]
    assert "team.accept" in given.column_names
    assert predictor(TABLE[1:2]).schema == given.schema
    with pytest.raises(SetupError, match="`text` is no column"):
        predictor({"Text": ["a"], "amount": [1]})


def test_a_failure_that_every_further_row_would_get_is_raised(start_fake, tmp_path):
    key = Owner(tmp_path / "data").key(credits=3)
    predictor = BatchPredictor("text", {"team": TEAM}, url=start_fake().url, api_key=key)
    with pytest.raises(SystemOneError, match="credits"):
        predictor({"text": [*"abcdef"]})
