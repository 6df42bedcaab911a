from towtank.checks.snapshots.files import without_secrets


def test_credential_inside_a_text_is_kept_out_of_a_snapshot():
    state = {"note": "use sk-a1b2c3d4e5f6g7h8i9j0k1 at postgres://app:hunter2@db/shop", "order": "123456"}
    assert without_secrets(state, ()) == {"note": "use REDACTED at postgres://app:REDACTED@db/shop", "order": "123456"}
