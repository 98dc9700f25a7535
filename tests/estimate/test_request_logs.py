"""Logs that real libraries wrote (see make_logs.py), and tables of inputs and outputs."""

import gzip
import json
import shutil
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from make_logs import ANTHROPIC, CALLS, CHAT, FOLDER, RESPONSES

import confgen
from confgen.estimate.logs import read_logs, records, request
from confgen.gateway.wire.chat import Chat
from confgen.online.applications import asks_for_json, traits

WIRES = {CHAT: Chat(), RESPONSES: request.RESPONSES}
ANSWERED = [(WIRES[path], body) for path, body in CALLS[:-2]]
CHATS = [(wire, body) for wire, body in ANSWERED if wire.path == CHAT]
BATCH = ["batch_input.jsonl", "batch_output.jsonl"]
LITELLM = ["litellm.jsonl", "litellm_spend.json"]
LANGFUSE = ["langfuse.json", "langfuse.csv", "langfuse_blob.jsonl"]
OTEL = ["otel.jsonl", "otel_console.json"]
OPENLLMETRY = ["openllmetry.jsonl", "openllmetry_indexed.json"]
TALK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


def read(*paths, **columns):
    skipped = Counter()
    return list(read_logs([FOLDER / path for path in paths], skipped, columns)), skipped


def lines(name):
    return [json.loads(line) for line in (FOLDER / name).read_text().splitlines()]


def written(path: Path, rows):
    text = rows if isinstance(rows, str) else "".join(f"{json.dumps(row)}\n" for row in rows)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


@pytest.mark.parametrize("names", [BATCH, *zip(LITELLM + LANGFUSE + OTEL + OPENLLMETRY)], ids=str)
def test_requests_and_replies_are_those_that_were_sent(names):
    found, skipped = read(*names)
    sent = CHATS if names[0] in OTEL else ANSWERED  # That library does not trace Responses.
    for logged, (wire, body) in zip(found[: len(sent)], sent, strict=True):
        assert logged.messages == wire.turns(body)
        reply, text = logged.reply, json.dumps(body)
        if "Weather" in text:
            (call,) = reply.tool_calls
            assert call["function"] == {"name": "weather", "arguments": '{"city": "Lima"}'}
        else:
            expected = '{"city":"Lima"}' if "JSON" in text else "ItisLima"
            assert reply.output.replace(" ", "") == expected
        assert (reply.prompt_tokens, reply.tokens, reply.ended) == (10, 2, "stop")
        assert reply.bill["usage"]["prompt_tokens"] == 10
        assert reply.model == logged.settings["model"] == "gpt-4o-mini"
        assert logged.cost == (2.7e-6 if names[0] in LITELLM + LANGFUSE else None)
        assert 1.6e9 < logged.time < 2e9
        assert logged.why_once is None
    assert skipped["failed calls"] == 1
    assert skipped["not chat requests"] >= 1
    assert read(*names) == (found, skipped)


@pytest.mark.parametrize("names", [BATCH, *zip(LITELLM + LANGFUSE)], ids=str)
def test_settings_are_those_that_the_gateway_sees(names):
    for logged, (wire, body) in zip(read(*names)[0], ANSWERED, strict=False):
        if not (names[0] in LANGFUSE and "text" in body):  # Langfuse's client does not log it.
            assert logged.settings == wire.settings(body)


@pytest.mark.parametrize("name", OTEL + OPENLLMETRY)
def test_spans_give_the_settings_that_they_hold(name):
    found, _ = read(name)
    assert found[0].settings == {"model": "gpt-4o-mini", "temperature": 0.5, "max_tokens": 20}
    assert [asks_for_json(one.settings) for one in found[:5]] == [False, False, True, True, False]
    assert traits(found[1].settings) == ([] if name in OTEL else ["tools: weather"])


@pytest.mark.parametrize("name", LITELLM)
def test_litellm_reads_anthropics_protocol_and_leaves_out_cache_hits_and_redactions(name):
    (*_, anthropic, twice), skipped = read(name)
    assert anthropic.messages == request.ANTHROPIC.turns(ANTHROPIC)
    assert anthropic.settings | {"model": ANTHROPIC["model"]} == request.ANTHROPIC.settings(
        ANTHROPIC
    )
    assert twice.messages[-1]["content"] == "Twice."
    assert skipped == dict.fromkeys(
        ["failed calls", "not chat requests", "cache hits", "request or reply not logged"], 1
    )


def test_spend_logs_without_whole_prompts_name_the_setting(tmp_path):
    row = json.loads((FOLDER / "litellm_spend.json").read_text())[0]
    cut = [{"role": "user", "content": "A... (litellm_truncated skipped 9 chars. More) ...Z"}]
    for change in (
        {"proxy_server_request": "{}", "response": "{}"},
        {"proxy_server_request": {"messages": cut}},
    ):
        with pytest.raises(confgen.Error, match=r"store_prompts_in_spend_logs.*MAX_STRING"):
            read(written(tmp_path / "spend.jsonl", [row | change]))


def test_spans_without_content_say_how_to_capture_it(tmp_path):
    text = (FOLDER / "otel.jsonl").read_text().replace("put.messages", "put.other")
    with pytest.raises(confgen.Error, match=r"not logged: 6.*Content capture was off"):
        read(written(tmp_path / "spans.jsonl", text))


def test_a_spans_system_instructions_come_first_and_cached_tokens_are_billed(tmp_path):
    def parts(text):
        return [{"type": "text", "content": text}]

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.system_instructions": json.dumps(parts("Be brief.")),
        "gen_ai.input.messages": [{"role": "user", "parts": parts("Hi")}],
        "gen_ai.output.messages": [{"parts": parts("Hel"), "finish_reason": "length"}],
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.cache_read.input_tokens": 4,
    }
    (found,), _ = read(written(tmp_path / "a.json", [{"context": {}, "attributes": attributes}]))
    assert (found.messages, found.reply.ended) == (TALK, "length")
    assert found.reply.bill["usage"]["prompt_tokens_details"]["cached_tokens"] == 4


def test_langfuses_cached_and_reasoning_tokens_are_added_to_the_others(tmp_path):
    usage = {"input": 5, "input_cached_tokens": 4, "output": 2, "output_reasoning_tokens": 6}
    row = lines("langfuse_blob.jsonl")[0] | {"usage_details": usage | {"total": 17}}
    (found,), _ = read(written(tmp_path / "a.jsonl", [row]))
    assert (found.reply.prompt_tokens, found.reply.tokens) == (9, 8)


def test_batch_files_join_in_any_order_and_count_what_lacks_its_other_half(tmp_path):
    assert read(*BATCH[::-1])[0] == read(*BATCH)[0][::-1]
    found, skipped = read(BATCH[0], written(tmp_path / "out.jsonl.gz", lines(BATCH[1])[:-1]))
    assert (found, skipped["batch inputs with no output"]) == (read(*BATCH)[0][1:], 1)
    for name in BATCH:
        with pytest.raises(confgen.Error, match="input file together with its output"):
            read(name)


def test_batches_with_the_same_ids_need_a_folder_each(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        for name in BATCH:
            shutil.copy(FOLDER / name, tmp_path / folder)
    assert len(read(tmp_path)[0]) == 2 * len(ANSWERED)
    shutil.copy(FOLDER / BATCH[0], tmp_path / "a" / "more.jsonl")
    with pytest.raises(confgen.Error, match="'request-0' occurs in more than one batch"):
        read(tmp_path)


def test_a_request_that_the_gateway_only_relays_says_why(tmp_path):
    row = lines("litellm.jsonl")[0] | {"model_parameters": {"n": 2}}
    assert read(written(tmp_path / "a.jsonl", [row]))[0][0].why_once == "several choices"


def test_a_file_for_each_call_reads_as_a_folder_or_by_name(tmp_path):
    rows = lines("litellm.jsonl")
    paths = [written(tmp_path / f"{k:02}.json", [row]) for k, row in enumerate(rows)]
    assert read(tmp_path) == read("litellm.jsonl")
    assert read(*paths[:-1])[0] == read(tmp_path)[0]
    with pytest.raises(confgen.Error, match="failed calls: 1"):
        read(paths[len(ANSWERED)])


def test_broken_lines_are_counted_and_a_broken_list_is_refused(tmp_path):
    row = json.dumps(lines("litellm.jsonl")[0])
    text = f"Starting.\n{row}\n{row[:99]}\n{row}\n{row[:-9]}"
    found, skipped = read(written(tmp_path / "a.jsonl", text))
    assert (len(found), skipped) == (2, {"unreadable records": 3})
    with pytest.raises(confgen.Error, match="not valid JSON"):
        read(written(tmp_path / "a.json", f"[{row},{row[:99]}"))


@pytest.mark.parametrize("name", LITELLM + LANGFUSE + OTEL)
def test_reading_in_small_parts_changes_nothing(name, monkeypatch):
    whole = read(name)
    monkeypatch.setattr(records, "BYTES", 300)
    assert read(name) == whole


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx", "json", "jsonl", "csv.gz"])
def test_a_table_reads_in_any_format(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BYTES", 200)
    monkeypatch.setattr(records, "ROWS", 7)
    questions = [f'Is "{k}",\nodd?' for k in range(30)]
    table = pl.DataFrame({"Prompt": questions, "Response": ["yes"] * 29 + [None]}).with_columns(
        reference=pl.lit("no"),
        System=pl.lit("Be brief."),
        Model=pl.lit("large"),
        Cost=0.25,
        Timestamp=pl.datetime(2025, 1, 1),
        **{"Prompt tokens": 7, "tokens_out": 1},
    )
    path = tmp_path / f"log.{suffix}"
    writers = {"parquet": table.write_parquet, "xlsx": table.write_excel}
    writers |= {"json": table.write_json, "jsonl": table.write_ndjson}
    if suffix in writers:
        writers[suffix](path)
    else:
        written(path, table.write_csv(separator="\t" if suffix == "tsv" else ","))
    found, skipped = read(path)
    assert [one.messages[1]["content"] for one in found] == questions[:-1]
    assert skipped == {"request or reply not logged": 1}
    last = found[-1]
    assert (last.messages[0], last.settings, last.cost) == (TALK[0], {"model": "large"}, 0.25)
    assert (last.reply.text, last.reply.prompt_tokens, last.reply.tokens) == ("yes", 7, 1)
    assert last.time == 1735689600


@pytest.mark.parametrize("cell", [TALK, json.dumps(TALK), repr(TALK), {"messages": TALK}])
def test_an_input_that_holds_messages_is_that_conversation(cell, tmp_path):
    pl.DataFrame({"input": [cell], "output": ["Hello"]}).write_parquet(tmp_path / "a.parquet")
    (found,), _ = read(tmp_path / "a.parquet")
    assert (found.messages, found.settings) == (TALK, {})


@pytest.mark.parametrize("text", ['[{"a":1}]', '{"choices": ["A"]}', '{"role": "admin"}', "[1"])
def test_other_json_in_a_table_is_text(text, tmp_path):
    (found,), _ = read(written(tmp_path / "a.jsonl", [{"input": text, "output": text}]))
    assert found.messages[0]["content"] == found.reply.text == text


def test_columns_that_are_unclear_must_be_named(tmp_path):
    path = written(tmp_path / "a.csv", "Text;response;reply;cost\nHi;A;B;0,5\n")
    with pytest.raises(confgen.Error, match=r"could be 'response' or 'reply'.*--column output=COL"):
        read(path, input="text")
    with pytest.raises(confgen.Error, match=r"among 'Text', .*--column input=COL"):
        read(path)
    with pytest.raises(confgen.Error, match="Did you mean 'output'"):
        read(path, outptu="reply")
    (found,), _ = read(path, input="text", output="Reply")
    assert (found.reply.text, found.cost) == ("B", 0.5)


def test_a_time_that_could_be_read_in_two_ways_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="01/02/2025"):
        (found,), _ = read(written(tmp_path / "a.csv", "input,output,date\nHi,A,01/02/2025\n"))
    assert found.time is None


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "a.jsonl.gz", "a.xlsx", "a.pdf"])
def test_a_missing_or_empty_file_is_named(name, tmp_path):
    for _ in range(2):
        with pytest.raises(confgen.Error, match=name):
            read(tmp_path / name)
        (tmp_path / name).touch()


@pytest.mark.parametrize("cost", [float("nan"), float("inf"), "n/a", None])
def test_a_cost_that_is_no_number_is_unknown(cost, tmp_path):
    rows = [{"input": "Hi", "output": output, "cost": cost} for output in ("A", float("nan"))]
    (found,), _ = read(written(tmp_path / "a.jsonl", rows))
    assert found.cost is None


def test_numbers_and_dates_as_spreadsheets_write_them(tmp_path):
    text = "input,output,cost,date,tokens_in\nHi,A,$0.25,2025/01/01,1200\n"
    (found,), _ = read(written(tmp_path / "a.csv", text))
    assert (found.cost, found.time) == (0.25, 1735689600)
    with pytest.raises(confgen.Error, match="thousands separators"):
        read(written(tmp_path / "a.csv", text.replace("1200", "1.200")))


@pytest.mark.parametrize(
    "table",
    [
        {"input": {"0": "Hi", "1": "Ho"}, "output": {"0": "A", "1": "B"}},
        {"columns": ["input", "output"], "index": [0, 1], "data": [["Hi", "A"], ["Ho", "B"]]},
    ],
)
def test_json_as_pandas_writes_it(table, tmp_path):
    assert [one.reply.text for one in read(written(tmp_path / "a.json", [table]))[0]] == ["A", "B"]


def test_the_items_of_a_response_are_read_as_the_gateway_reads_them(tmp_path):
    items = [TALK[0], {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}]
    row = lines("langfuse_blob.jsonl")[0] | {"input": json.dumps(items)}
    assert read(written(tmp_path / "a.jsonl", [row]))[0][0].messages == TALK


def test_named_columns_bear_only_on_the_tables_among_the_logs(tmp_path):
    found, _ = read("otel.jsonl", written(tmp_path / "a.csv", "input,said\nHi,A\n"), output="said")
    assert (len(found), found[-1].reply.text) == (len(CHATS) + 1, "A")


def test_a_file_of_one_conversation_is_one_input(tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    (tmp_path / "one.jsonl").write_text(json.dumps({"messages": messages}) + "\n")
    seen = []
    task = confgen.Task(
        lambda asked: seen.append(asked) or "Hello",
        prompt={"passthrough": True},
        budget=1,
        scorer="agreement",
    )
    confgen.collect(task, tmp_path / "one.jsonl", tmp_path / "run.db")
    assert seen == [messages]
