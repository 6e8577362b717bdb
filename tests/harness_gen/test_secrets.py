"""Every secret here is made up, and put together when the test runs."""

import pytest

from archive.records import Harness
from harness_gen.checks.secrets import secret_problem, without_secrets
from tests.made_up_secrets import HEX, LETTERS, PASSWORD, private_key, random_text

UUID = "-".join(random_text(n, HEX) for n in (8, 4, 4, 4, 12))


@pytest.mark.parametrize(
    ("name", "line", "value"),
    [
        ("a.py", "client = OpenAI(api_key='{}')", "sk-" + random_text(32, HEX)),
        ("a.py", "use('{}')", "sk-ant-api03-" + random_text(90)),
        ("a.py", "login('{}')", "hf_" + random_text(34, LETTERS)),
        ("a.md", "Log in with {}.", "ghp_" + random_text(36)),
        ("a.py", "ID = '{}'", "AKIA" + random_text(16).upper()),
        ("a.py", "post('{}')", "xoxb-" + "1234-5678-" + random_text(24)),
        ("a.py", "CRM_TOKEN: str = '{}'", random_text(40, HEX)),
        ("a.py", "os.environ['AZURE_OPENAI_KEY'] = '{}'", random_text(32, HEX)),
        ("a.py", "os.getenv('SERVICE_API_KEY', '{}')", UUID),
        ("a.py", "headers = dict(Authorization='Bearer {}')", random_text(30)),
        ("a.py", "URL = 'postgresql://app:{}@db/x'", PASSWORD),
        ("a.py", "URL = 'redis://:{}@db'", random_text(12)),
        ("a.py", "DSN = 'Server=db;Password={};'", PASSWORD),
        ("a.py", "URL = 'https://crm.test/v1?api_key={}'", random_text(20)),
        ("a.toml", "password = '{}'", "-".join(["correct", "horse", "battery"])),
        ("a.yaml", "  db_password: {}", PASSWORD),
        ("a.ini", "password = {}", "hunter" + "2"),
        ("a.json", '"clientSecret": "{}",', random_text(24)),
        ("a.xml", "<password>{}</password>", PASSWORD),
        ("prod.env", "export SMTP_PASS={}", PASSWORD),
        ("secrets.toml", "crm = '{}'", random_text(24)),
    ],
    ids=lambda text: text[:6],
)
def test_a_secret_is_located_but_not_quoted_and_can_be_marked_or_removed(name, line, value):
    text = f"# Settings\n{line.format(value)}"
    problem = secret_problem(Harness(files={name: text}))
    assert problem.startswith(f"{name} line 2 holds ") and value not in problem
    assert secret_problem(Harness(files={name: f"{text}  # pragma: allowlist secret"})) is None
    cleaned = without_secrets(Harness(files={name: text}))
    assert value not in cleaned.files[name] and secret_problem(cleaned) is None


@pytest.mark.parametrize("text", [private_key(), repr(private_key()), private_key("ENCRYPTED ")])
def test_a_private_key_is_found_and_all_of_it_is_removed(text):
    harness = Harness(files={"deploy": text})
    assert secret_problem(harness) == "deploy line 1 holds a private key."
    cleaned = without_secrets(harness)
    assert not any(line in cleaned.files["deploy"] for line in private_key().split("\n")[1:-2])
    assert secret_problem(cleaned) is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            ("a.py", f"OpenAI(api_key={value!r})")
            for value in (
                *("none", "EMPTY", "sk-...", "not-needed", "token-abc123", "sk-1234", "ollama"),
                *("YOUR_API_KEY_HERE", "sk-" + "x" * 40, "sk-no-key-required", "<your key>"),
            )
        ),
        ("a.py", "api_key = os.environ['OPENAI_API_KEY']\npassword=settings.password2"),
        ("a.py", f"REVISION = '{random_text(40, HEX)}'\ncache_key = '{random_text(64, HEX)}'"),
        ("a.py", f"TENANT = '{UUID}'\neos_token = '<|im_end|>'\nkey = 'customer_name'"),
        ("a.py", "ROUTES = {'password': 'account_access', 'reset_password': 'team_3'}"),
        ("a.py", "RESET_PASSWORD = 'account'\nURL = f'https://{user}:{password}@{host}'"),
        ("a.py", f"text.startswith('{private_key().splitlines()[0]}')"),
        ("a.md", "Never ask for a password: it is secret.\nPassword: required\nToken: expired"),
        ("a.md", "Set DATABASE_URL=postgresql://user:password@localhost/db"),
        ("a.yaml", "password: ${DB_PASSWORD}\napi_key: os.environ/OPENAI_API_KEY"),
        ("uv.lock", f'name = "tiktoken"\nhash = "sha256:{random_text(64, HEX)}"'),
        ("package-lock.json", f'"js-token": "^4.0.0",\n"integrity": "sha512-{random_text(86)}"'),
    ],
)
def test_placeholders_hashes_labels_and_prose_are_not_secrets(name, text):
    assert secret_problem(Harness(files={name: text})) is None


def test_the_scanner_opens_no_connection(monkeypatch):
    opened = []
    monkeypatch.setattr("socket.getaddrinfo", lambda *address: opened.append(address))
    monkeypatch.setattr("socket.socket.connect", lambda *address: opened.append(address))
    assert secret_problem(Harness(files={"a.py": "'sk_" + f"live_{random_text(24)}'"}))
    assert opened == []
