from knowngood.model.lock_header import LockHeader
from knowngood.outputs.run_folder import RunFolder
from knowngood.outputs.summary import write_record_summary


def test_only_features_whose_verdict_changed_are_listed_with_new_failures_first(tmp_path):
    before = "# works: disk (required), lora, mla\n# do not use: hybrid: no start\n"
    after = "# works: disk, hybrid\n# do not use: mla: wrong KV\n# not tried: lora: no adapter\n"
    folder = RunFolder("check", tmp_path)
    write_record_summary(folder, LockHeader.parse(before), LockHeader.parse(after))
    assert (tmp_path / "summary.md").read_text().splitlines()[-3:] == [
        "- **mla**: works -> fails: `wrong KV`",
        "- **hybrid**: fails -> works",
        "- **lora**: works -> not tried",
    ]
