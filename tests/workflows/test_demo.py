import dpic


def test_the_demo_distils_compiles_and_proves_that_the_pole_stays_up_for_ever(cli, tmp_path):
    shown = cli("demo", "-o", tmp_path)
    assert shown.status == 0
    assert shown.out.count("500.0") == 2
    assert "action = left" in shown.out
    assert "holds for ever in every episode" in shown.out
    assert dpic.load(tmp_path / "tree.pkl").provenance["claims_proved"]
    assert "int policy_act(const float *obs)" in (tmp_path / "policy.c").read_text()


def test_a_folder_that_cannot_be_made_is_named(cli, tmp_path):
    (tmp_path / "taken").touch()
    assert "cannot make the folder" in cli("demo", "-o", tmp_path / "taken").refusal
