import pytest

from rl_entry.config.preset_writing import as_preset
from rl_entry.core.errors import BadInput, shortened
from rl_entry.core.secrets import HIDDEN, hide, scrub
from support.plans import refusal, resolved

SECRET = "hunter2-swordfish"


@pytest.mark.parametrize(
    "key",
    [
        "password",
        "DB_PASSWORD",
        "passwd",
        "dbPassword",
        "password_prod",
        "api_key",
        "apiKey",
        "API-KEY",
        "x-api-key",
        "openai_api_key",
        "apikey",
        "token",
        "hf_token",
        "authToken",
        "secret",
        "client_secret",
        "secret_key",
        "aws_secret_access_key",
        "Authorization",
        "credentials.user",
        "token2",
        "openai_key",
        "api_tokens",
        "auth",
    ],
)
def test_keys_that_name_a_secret(key):
    assert hide({"outer": [{key: SECRET}]}) == {"outer": [{key: HIDDEN}]}


@pytest.mark.parametrize(
    "key",
    [
        "max_tokens",
        "token_count",
        "tokens",
        "tokenizer",
        "eos_token",
        "reward_per_token",
        "password_file",
        "password_length",
        "secret_name",
        "secretary",
        "key",
        "sort_key",
        "api_key_env",
        "bypass",
        "sim:WithToken",
    ],
)
def test_keys_that_do_not(key):
    assert hide({key: "plain-text"}) == {key: "plain-text"}


def test_switches_and_small_numbers_are_no_secrets():
    values = {"use_token": True, "secret": 7, "token": None, "password": "", "api_key": 0.5}
    assert hide(values) == values
    assert hide({"password": 123456}) == {"password": HIDDEN}


@pytest.mark.parametrize(
    "template",
    [
        "https://team:{}@host:5000/path",
        "redis://:{}@host",
        "team:{}@host:6379",
        "team/{}@host:1521/prices",
        "https://host/feed?day=1&api_key={}&format=csv",
        "Server=db;Password={};Database=prices",
        '{{"api_key": "{}", "unclosed": 1',
    ],
)
def test_only_the_secret_part_of_a_text_is_hidden(template):
    assert hide(template.format(SECRET)) == template.format(HIDDEN)
    assert scrub(f"login with {SECRET} failed") == f"login with {HIDDEN} failed"


def test_addresses():
    for password in ("p@ss", "a/b+c", "p%40ss"):
        assert hide(f"postgres://me:{password}@db/x") == f"postgres://me:{HIDDEN}@db/x"
    for plain in (
        "http://host:5000/@me",
        "ssh://git@host/x",
        "sim:make",
        "maps/city@2",
        "s3://bucket/a=1",
    ):
        assert hide(plain) == plain


def test_text_loses_a_secret_that_is_escaped_or_would_be_cut_short():
    key = "first-line\nsecond'line"
    hide({"private_key": key, "token": "long-" * 100, "password": "seed"})

    assert "line" not in scrub(f"{key!r} {key.splitlines()[1]}")
    assert "long" not in shortened("long-" * 100) + str(BadInput("long-" * 100))
    assert scrub("seed, but not episode_seed") == f"{HIDDEN}, but not episode_seed"


@pytest.mark.parametrize(
    "given",
    [
        {"rl.env.confg.api_key": SECRET},
        {"rl.env.config": f'{{"api_key": "{SECRET}"'},
        {"rl.env.wrappers": f'[{{"no wrapper": {{"token": "{SECRET}"}}}}]'},
        {"rl.env.confg.password": "hu2"},
    ],
)
def test_a_refusal_does_not_repeat_a_secret(given):
    message = refusal(given)
    assert HIDDEN in message
    assert "hunter2" not in message and "hu2" not in message


def test_a_written_preset_asks_for_a_wrappers_secret_again(tmp_path):
    given = {"rl.env.wrappers": '["own:sign"]', "rl.env.wrappers.0.token": SECRET}
    (tmp_path / "written.yaml").write_text(text := as_preset(resolved(given)))

    assert SECRET not in text
    assert "as rl.env.wrappers.0.token=VALUE" in refusal({"preset": "written"}, code=tmp_path)
    plan = resolved({"preset": "written", "rl.env.wrappers.0.token": SECRET}, code=tmp_path)
    assert plan.settings.env.wrappers == [{"own:sign": {"token": SECRET}}]


def test_presets_aliases_links_and_old_names(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: ppo\nenv: {id: CartPole-v1, config: {db: {password: from-preset}}}\n"
        "aliases: {pw: env.config.password, api_key: env.config.key}\n"
        "links: {env.config.copy: env.config.password}\n"
    )
    given = {"preset": "mine", "pw": "from-alias", "api_key": "from-key"}
    plan = resolved(given | {"rl.training.config.env_config.token": "from-old"}, code=tmp_path)

    assert plan.settings.env.config == {
        "db": {"password": "from-preset"},
        "password": "from-alias",
        "copy": "from-alias",
        "key": "from-key",
        "token": "from-old",
    }
    assert "from-" not in str(plan.to_stored())

    (tmp_path / "mine.yaml").write_text(f"env: {{config: {{password: [{SECRET}}}\n")
    message = refusal({"preset": "mine"}, code=tmp_path)
    assert "line 1" in message and "swordfish" not in message
