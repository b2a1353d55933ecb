from concurrent.futures import ThreadPoolExecutor

import pytest

from decode_prof import InputError, record, run_folder


def test_runs_that_start_together_get_a_folder_each(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(run_folder.claim, [tmp_path / "run"] * 8))
    assert {folder.name for folder in folders} == {"run", *(f"run-{number}" for number in range(2, 9))}


@pytest.mark.parametrize("text", ["../../etc", "..", "a/b", "a\\b", "\0", ""])
def test_a_name_stays_one_path_segment(tmp_path, text):
    assert (tmp_path / run_folder.folder_name(text)).resolve().parent == tmp_path


def test_a_newer_record_asks_for_an_upgrade():
    with pytest.raises(InputError, match="upgrade"):
        record.parse(b'{"format_version": 99}', "run.json")
