"""Text files that are not UTF-8."""

import gzip
import json

import pytest

import confgen

QUESTIONS = {
    "cp1250": ["Jaké je hlavní město České republiky?", "Kdo napsal Osudy dobrého vojáka Švejka?"],
    "cp1254": ["Türkiye'nin başkenti neresidir?", "Ağrı Dağı kaç metre yüksekliğindedir?"],  # noqa: RUF001
    "cp1255": ["מהי בירת ישראל?", "כמה ימים יש בשבוע?"],
    "cp932": ["日本で一番高い山は何ですか", "①の答えを教えてください"],
    "cp1251": ["Какая столица России?", "Кто написал Войну и мир?"],
    "gbk": ["中国的首都是哪里", "谁写了红楼梦"],
    "cp1252": ["Wo liegt Zürich?", "Où est le café ?"],
}
TURKISH = ["What is the capital of France?"] * 300 + QUESTIONS["cp1254"][:1]


def table(inputs):
    return "id,score,admissible,input\n" + "".join(f"{k},1,1,{x}\n" for k, x in enumerate(inputs))


def inputs_of(path, **options):
    return confgen.read(path, **options).columns.values("input").tolist()


@pytest.mark.parametrize("encoding", QUESTIONS)
@pytest.mark.parametrize(("name", "repeats"), [("f.csv", 1), ("f.csv.gz", 5000), ("f.jsonl", 600)])
def test_a_code_page_reads_right_and_is_named(tmp_path, encoding, name, repeats):
    inputs = QUESTIONS[encoding] * repeats
    rows = ({"id": k, "score": 1, "input": text} for k, text in enumerate(inputs))
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    raw = (lines if name == "f.jsonl" else table(inputs)).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(raw) if name.endswith(".gz") else raw)
    word = next(word for word in inputs[0].replace("'", " ").split() if not word.isascii())
    with pytest.warns(UserWarning, match=f"{name} is not UTF-8.*'{word[:4]}.*--encoding") as said:
        assert inputs_of(tmp_path / name) == inputs
    assert len(said) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_needs_no_word(tmp_path, encoding):
    (tmp_path / "f.csv").write_bytes(table(TURKISH).encode(encoding))
    assert inputs_of(tmp_path / "f.csv") == TURKISH


@pytest.mark.parametrize(
    ("saved", "given"),
    [("cp1254", "Windows-1254"), ("utf-16-le", "utf-16-le"), ("utf-8", "cp1254")],
)
@pytest.mark.parametrize("inputs", [TURKISH, ["plain"]])
def test_a_given_encoding_overrules_all_but_utf_8(tmp_path, saved, given, inputs):
    (tmp_path / "f.csv").write_bytes(table(inputs).encode(saved))
    assert inputs_of(tmp_path / "f.csv", encoding=given) == inputs


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("turkish", "Unknown encoding 'turkish'"),
        ("hex", "Unknown encoding 'hex'"),
        ("utf-8", r"f\.csv, line 302, does not read as utf-8"),
    ],
)
def test_a_wrong_encoding_is_named_and_forgotten(tmp_path, given, message):
    (tmp_path / "f.csv").write_bytes(table(TURKISH).encode("cp1254"))
    with pytest.raises(confgen.Error, match=message):
        confgen.read(tmp_path / "f.csv", encoding=given)
    with pytest.warns(UserWarning, match="not UTF-8"):
        confgen.read(tmp_path / "f.csv")


@pytest.mark.slow
def test_commands_say_it_once_and_take_the_flag(cli, tmp_path, fake):
    (tmp_path / "f.csv").write_bytes(table(TURKISH[::-1]).encode("cp1254"))
    (tmp_path / "t.toml").write_text(
        f'[model]\nname = "Ağrı"\nbase_url = "{fake.url}"\n[prompt]\nuser = "Soru ş: {{input}}"\n',  # noqa: RUF001
        "utf-8",
    )
    collect = ["collect", "t.toml", "f.csv", "-o", "run.db", "--dry-run"]
    assert cli(*collect).stderr.count("Warning: f.csv is not UTF-8") == 1
    done = cli(*collect, "--encoding", "cp1254")
    assert f"Soru ş: {TURKISH[-1]}" in done.stdout
    assert "UTF-8" not in done.stderr
    for command in ("init", "label", "calibrate", "apply", "run", "evaluate", "audit", "export"):
        assert "--encoding" in cli(command, "--help").stdout
    assert (
        "Unknown encoding"
        in cli("calibrate", "f.csv", "--gamma", 0.5, "--encoding", "x", status=2).stderr
    )
