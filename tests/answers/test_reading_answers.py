"""What each kind reads from a reply, and what the judges make of it. The replies are invented."""

import json

import pytest

import confgen
from confgen import AnswerKind
from confgen.answers import verdicts
from confgen.answers.judges import ByReference
from confgen.answers.references import aliases
from confgen.answers.sentences import sentences


def table(cases):
    return pytest.mark.parametrize(
        ("expected", "given"), [(key, one) for key, ones in cases.items() for one in ones]
    )


@table(
    {
        "18": [
            "18",
            "She makes 9 * 2 = $18 every day.",
            "The answer is **$18.00**.",
            "**Answer:** 18 eggs in 3 boxes",
            "Final answer:\n\n18\n\nCheck: 2 + 3 = 5",
            "9 + 9 = 18\n#### 18",
            "The answer is 9 + 9 = 18.",
            "Answer: She has 16 eggs and buys 2, so she has 18.",
            r"First \boxed{17}, which was a slip. So \(\boxed{x = 18 \text{ cm}}\) in 2 steps.",
            "<answer>18</answer> after 4 steps",
            "<think>17?</think>It is 18.",
            "Maybe 17.\n</think>\n18",
            "x = 18",
            "That leaves 18 (after 2 were sold).",
            "$x \\approx 18$",
            "the 18th",
            "*18*",
            "答案是18个",
            '{"answer": 18}',
            "- It takes 18 hours",
            "So 20 - 2 -> 18",
            "1.5 dozen",
            "The answer is: $\\mathbf{18}$",
            "It is 18°C.",
            "The answer is 18.\n\nThis answer is based on the text.",
            "#### 1. Add them\nShe has 9 and 9.\n#### 2. Result\nShe has 18.",
            "She has 18.\n\nConfidence: 95%",
            "She has 18 [1][2].",
            "She pays **$18** for 3 shirts.",
            "Answer: 3 shirts cost **$18**.",
            "18\n\nExplanation: 3 boxes of 6.",
            "The answer is 18. A common wrong answer is 17.",
            "The answer is 18, since each costs 3.",
            "The number who do not play is 18.",
            "He needs at least 18 boxes.",
            "It is not 17, but 18.",
            "~~17~~ 18",
            "18 ~~17~~",
        ],
        "-18": [
            "-$18",
            "$-18",
            "−18",
            "negative 18",
            "The answer is minus 18",
            "x=-18",
            "(-18)",
            "负18",
        ],
        "0.375": ["3/8", r"\dfrac{3}{8}", "37.5%", r"37.5\%", "⅜", "3.75 × 10^-1", "0,375"],
        "4.75": ["4¾", "4 3/4", r"4\frac{3}{4}"],
        "1/3": ["1/3", "2 / 6", r"\frac13"],
        "2500000": [
            "2.5 million",
            "2,500,000",
            "2 500 000",
            r"2.5 \times 10^{6}",
            "250万",
            "$2.5M",
            "£2500k",
        ],
        "1000000": ["10⁶", "10^6", "1e6", r"1,\!000,\!000"],
        None: [
            "none",
            "3 or 5",
            "The answer is 3 or 5.",
            "between 3 and 5",
            "5-7",
            "x < 3",
            "x >= 3",
            "not 5",
            "less than 5",
            "2 + 3",
            "10 - 3",
            "10-3",
            "2*3",
            "2**3",
            "√2",
            "sqrt(2)",
            r"\sqrt{2}",
            r"\boxed{2\sqrt{3}}",
            r"\boxed{3\pi}",
            r"\boxed{2x}",
            r"\boxed{2 x}",
            r"\boxed{5!}",
            "3π",
            "2x",
            "x^2",
            "4M",
            "±12",
            "2:45",
            "1.2.3",
            "3,5",
            "1.234,56",
            "(3, 8)",
            "12/05/2020",
            "COVID-19",
            "1/0",
            "2 hours 30 minutes",
            "5 and a half",
            "3 out of 4",
            r"\boxed{2} and \boxed{3}",
            r"It is 7. \boxed{1",
            "The answer is 5. Wait, I slipped: it is 6.",
            "I tried 3 ways. The answer is unknown.",
            "<think>It is 18",
            "Final Answer:\n1. Ann has 5.\n2. Bo has 7.",
            "So she has 18.\n\nCheck: 18 - 9 = 9",
            "She has 18 eggs after 3 days.",
            "Answer: 5 shirts cost $60.",
            "The answer is 2 hours 30 minutes.",
            "The answer is 5 feet 11 inches.",
            "The answer is 3 out of 8.",
            "The answer is 7 remainder 2.",
            "The answer is 3 times 4.",
            "1 in 4",
            "It isn't 42.",
            "It cannot be 42.",
            "I don't think the answer is 42.",
            "The wrong answer is 42.",
            "答案不是42",
            "I cannot answer that for 2024.",
            r"\boxed{10} Wait, that is off by one.",
            "At least 12.",
            "The answer is over 12.",
            "The answer is 3 (or 4).",
            "x = 2 and x = 3",
            "3 oder 4",
            "3或4",
            "3 Millionen",
            "5 mil",
            "1'200",
            "5 degrees below zero",
            "0.3 repeating",
            r"0.\overline{3}",
            "1e999999999",
            "9" * 5000,
        ],
    }
)
def test_numbers(expected, given):
    assert AnswerKind("number").read(given) == expected


@table(
    {
        "B": [
            "B",
            "b",
            "(b)",
            "**B.** Paris",
            "B) Paris",
            "A is tempting, but the answer is B.",
            "The correct answer is (B) Vitamin A.",
            "Answer: B, I think",
            "Answer:\n\nB. Paris",
            "I choose B because C is wrong.",
            "Option B is correct.",
            "B is the correct answer.",
            r"\boxed{\text{B}}",
            "A. Lyon: no\nB. Paris: yes\n\nB",
            "<think>A?</think> Option B",
            "The answer is A. Hmm. Final answer: B",
            "答案是B",
            '{"answer": "B"}',
            "The best option is B.",
            "The correct answer is:\n\n**B. Paris**",
            "The capital is **B. Paris**, on the Seine.",
            "It's B",
            "Die Antwort ist B.",
            "La respuesta es B",
            "故选B",
            "正解はBです",
            "Many think the answer is A, but B is correct.",
            "Answer: B\nIncorrect answer: A",
        ],
        "A": ["A", "The answer is A.", "The answer is A because it fits", "A. Lyon"],
        "A, D": ["A, D", "The answer is D and A."],
        None: [
            "A cat",
            "I do not know.",
            "The answer is a matter of taste.",
            "Answer: A patient with a cough",
            "The answer is A or B.",
            "The answer is not A.",
            "Option A is wrong.",
            "Either (A) or (B)",
            "A. Lyon\nB. Paris",
            "The answer is C++",
            "The answer is B. Wait, that cannot be.",
            "E. coli is a bacterium, as is B. cereus.",
            "The tempting answer is A.",
            "A) Lyon is not the capital.",
            "The answer is B (though C is also correct).",
            "The answer is D, A and B are wrong.",
            "It is not **B. Paris**.",
        ],
    }
)
def test_choices(expected, given):
    assert AnswerKind("choice").read(given) == expected


@pytest.mark.parametrize(
    ("kind", "same", "different"),
    [
        ("text", ["The Éire!", " **eire** ", '"Eire".', r"\boxed{\text{Eire}}"], ["Eire Two"]),
        ("text", ["Jean-Paul, Jr.", "jean paul jr"], ["Paul Jean Jr"]),
        ("text", ["J.K. Rowling", "J. K. Rowling", "JK Rowling"], ["J. Rowling"]),
        ("text", ["x-y", "x - y", "$x - y$"], ["x y", "x+y", "xy", "x * y", "-x-y"]),
        ("text", ["A minor"], ["minor", "B minor"]),
        ("text", ["a*b*c"], ["a b c", "abc", "a*b**c"]),
        ("text", ["x != y"], ["x = y", "x == y", "!x = y"]),
        ("text", ["3.1"], ["3.10", "31", "3,1", "3:1", "-3.1", "3.1%", "3.1 kg", "3.1!", "3.1'"]),
        ("text", ["f(x)"], ["f'(x)", "f[x]", "f x"]),
        ("text", ["कमल"], ["कमाल"]),
        ("text", ["+"], ["-", "?"]),
        ("text", ["AB+"], ["AB-", "AB"]),
        ("number", ["$40", "40", "forty, so 40 dollars"], ["€40", "40 cents"]),
        ("number", ["5 kg", "5 kilograms"], ["5 g", "5 pounds", r"$\boxed{5}$ grams"]),
        ("number", ["5 m²", "5 square metres"], ["5 m", "5 square feet", "5 cubic metres"]),
        ("number", ["5 °C", "5 degrees Celsius"], ["5 degrees Fahrenheit", "5 K"]),
        ("number", ["5 km/h", "5 kilometres per hour"], ["5 km/s", "5 km", "5 mph"]),
        ("number", ["$5 per hour", "5 dollars an hour"], ["$5 per day", "5元"]),
        ("number", ["5 MW", "5 megawatts"], ["5 mW", "5 J", "5 V"]),
        ("number", ["a 5% increase"], ["a 5% decrease"]),
        ("text", [".NET"], ["net"]),
        (
            "json",
            ['{"a": 1, "b": [true]}', 'See [1]:\n```json\n{"b":[true],"a":1.0}\n```'],
            ['{"a": 1, "b": [1]}', '{"a": "1", "b": [true]}', '{"a": 1.0000000000000000001}'],
        ),
        (
            "json",
            ['{"c": 1}', 'Here: {"c": 1} [2]'],
            ['{"a": oops, "b": {"c": 1}}', '{"b": {"c": 1}'],
        ),
        ("json:a.b", ['{"a": {"b": 1}, "why": "x"}', '{"a": {"b": 1}}'], ['{"a": 1}']),
        (
            "code",
            ["if x:\n    y()", "Sure:\r\n```python\r\nif x:  \r\n\r\n  y()\r\n```\r\nDone."],
            ["if x:\ny()", "if X:\n    y()", "```python\nif x:\n    y()"],
        ),
        ("code", ['s = """a\nb"""'], ['s = """a\n\nb"""', 's = """a \nb"""']),
        ("code", ["```\nf = 1\n```\n```\nuse(f)\n```"], ["```\nf = 2\n```\n```\nuse(f)\n```"]),
        (r"pattern:is (\w+)", ["It is red", "It is blue; no, it is red."], ["It is Red"]),
        (lambda reply: sorted(reply.split()), ["a b", "<think>c</think>b a"], ["a c"]),
        ("math", [r"\frac{x}{2}", "The answer is $0.5x$.", r"\boxed{x/2}"], ["x", r"-\frac{x}{2}"]),
        ("math", ["2", "So she has 2 left.", r"\sqrt{4}"], ["2m", "2√3", "2%", "2x = 2", r"\pm 2"]),
        ("math", ["x = 3"], ["y = 3", "x < 3"]),
        ("math", [r"5 \text{ cm}"], [r"5 \text{ m}"]),
        ("math", [r"\text{east}"], [r"\text{seat}"]),
        ("math", ["0.1234567"], ["0.1234568"]),
        ("math", ["5"], [r"5 \text{ million}", "2x+y=5", r"\boxed{5} Wait, I slipped."]),
        ("math", ["3"], ["The maximum is $12$, at $x=3$."]),
        ("math", [r"30^\circ"], [r"30 \text{ radians}"]),
        ("math", [r"\frac{1}{2^{99}}", "2^{-99}"], [r"\frac{1}{2^{98}}"]),
        ("math", ["f(x)"], ["f'(x)"]),
        ("math", ["2R"], ["2r"]),
        ("math", [r"\{1,2\}", r"\{2,1\}"], ["(1,2)"]),
        ("math", [r"2\sqrt{3}", "2√3"], ["2"]),
        ("math", [r"4\pi", "So the area is **4π**."], ["4"]),
    ],
)
def test_sameness(kind, same, different, needs):
    needs(*["math_verify"] * (kind == "math"))
    kind = AnswerKind.of(kind)
    assert [one for one in same if not kind.same(same[0], one)] == []
    assert [one for one in different if kind.same(same[0], one)] == []


@pytest.mark.parametrize("kind", ["text", "number", "json", "code"])
def test_tool_calls_are_the_answer_of_any_kind(kind):
    def call(id, name, arguments):
        function = {"name": name, "arguments": arguments}
        return json.dumps({"tool_calls": [{"id": id, "type": "function", "function": function}]})

    kind, first = AnswerKind(kind), call("1", "move", '{"x": 1, "to": "A"}')
    assert kind.same(first, call("2", "move", '{"to":"A","x":1}'))
    assert not kind.same(first, call("1", "move", '{"x": 1, "to": "a"}'))
    assert not kind.same(first, call("1", "copy", '{"x": 1, "to": "A"}'))
    assert kind.read(call("1", "move", '{"x": 1')) is None
    judge = ByReference("match", kind)
    assert (
        judge.label(first, judge.aliases({"name": "move", "arguments": {"x": 1, "to": "A"}})) == 1
    )


@pytest.mark.parametrize(
    ("judge", "reference", "right", "wrong"),
    [
        ("contains", "Joyce", ["It was James Joyce.", "Joyce's"], ["Joyceville", "Not Joyce"]),
        ("contains", "Hepatitis A", ["It is hepatitis A."], ["Hepatitis, a disease", "Hepatitis"]),
        ("contains", "A minor", ["In A minor."], ["B minor"]),
        (
            "contains",
            "B",
            ["(B)", "It is vitamin B."],
            ["B12", "B♭", "B flat", "A, not B", "A or B"],
        ),
        (
            "contains",
            "17",
            ["17 kg", "Total: $17.", "A 17-year wait", "(17)"],
            ["170", "-$17", "17%", "17 million", "17:30", "3:17", "17,000", "√17", "17²", "17½"],
        ),
        (
            "contains",
            "17",
            ["x = 17"],
            ["x < 17", "2 + 17", "17 / 2", "15-17", r"\frac{17}{2}", "B17"],
        ),
        ("contains", "$5", ["It is $5."], ["-$5", "€5", "$5.50"]),
        ("contains", "x < 3", ["So x<3."], ["x > 3", "x <= 3", "x < 30", "2x < 3"]),
        ("contains", "(3, 8]", ["It is (3, 8]."], ["[3, 8]", "3, 8"]),
        ("contains", "Lord of the Rings", ["the Lord Of Rings"], ["Lord of War"]),
        ("contains", "二", ["是二。"], ["是十二。"]),
        (
            "contains",
            "Paris",
            ["Not Lyon, but Paris.", "Paris is notable."],
            [
                "It is not in Paris.",
                "Paris is not it.",
                "Neither Paris nor Lyon",
                "Lyon, nor Paris",
            ],
        ),
        ("contains", "Oslo", ["Oslo, in Norway"], ["Oslo or Rome", "It is either Rome or Oslo."]),
        ("contains", "1", ["It is 1."], ["1. Mix\n2. Bake"]),
        ("contains", "one", ["Just one."], ["twenty-one", "one hundred"]),
        ("contains", "北京", ["是北京"], ["不是北京"]),
        ("f1", "Paris", ["in Paris"], ["not Paris", "isn't Paris"]),
        ("numeric", "$18", ["$18 per day"], ["€18 per day"]),
        ("f1", "Antonio Vivaldi", ["Vivaldi"], ["Antonio Salieri of Vienna"]),
        ("f1", "Vitamin A", ["vitamin a"], ["Vitamin K"]),
        ("f1", "x + y", ["x+y"], ["x - y"]),
        ("f1", "4 million", ["about 4 million"], ["4 billion", "5 million", "4"]),
        ("f1", "Henry VIII", ["King Henry VIII"], ["Henry VII"]),
        ("numeric", "$40", ["40", "40 dollars"], ["€40", "-40", "none"]),
        ("match", '["Santa Fe", "bogota"]', ["Bogotá"], ["Santa"]),
        ("match", "obrien | 1200", ["O'Brien", "1,200."], ["12.00", "-1200"]),
        ("match", "the", ["The"], ["A"]),
        ("match", ["Paris", 46], ["paris.", "46"], ["Lyon"]),
    ],
)
def test_judges(judge, reference, right, wrong):
    judge = ByReference(judge)
    forms = judge.aliases(reference)
    assert [one for one in right + wrong if judge.label(one, forms)] == right


def test_a_tolerance_is_relative():
    judge = ByReference("numeric", threshold=0.1)
    labels = [judge.label(one, judge.aliases("10 kg")) for one in ("11", "11.1", "9", "10 g")]
    assert labels == [1, 0, 1, 0]


@table(
    {
        ("Paris", "City of Light"): [
            "['Paris', 'City of Light']",
            "['Paris'\n 'City of Light']",
            '["Paris", "City of Light", null]',
            "('Paris', 'City of Light')",
            "array(['Paris', 'City of Light'], dtype='<U13')",
            "[np.str_('Paris'), np.str_('City of Light')]",
            "Paris | City of Light",
            ["Paris", float("nan"), " ", "City of Light"],
        ],
        ("O'Neil", 'a "b"'): [str(["O'Neil", 'a "b"']), json.dumps(["O'Neil", 'a "b"'])],
        ("[3, 8]",): ["[3, 8]"],
        ("46",): [46, 46.0, "[46]"],
        ("100", "2.5"): ["[100.    2.5]"],
        (): ["", " ", "[]", "['']", [], None, float("nan"), "nan"],
    }
)
def test_aliases(expected, given):
    assert tuple(aliases(given)) == expected


@pytest.mark.parametrize(
    ("kind", "reference", "right", "wrong"),
    [
        ("json", ["a", "b"], '["a","b"]', '"a"'),
        ("json", "{'a': True}", '{"a": true}', '{"a": 1}'),
        ("code", "a | b", "a | b", "a"),
        ("text", ["a", float("nan")], "a", "nan"),
    ],
)
def test_a_structured_reference_is_not_taken_apart(kind, reference, right, wrong):
    rows = [{"id": 1, "score": 0, "output": one, "reference": reference} for one in (right, wrong)]
    assert confgen.read(rows, label="match", answer=kind).labels.tolist() == [1, 0]


@table(
    {
        1: [
            "Yes, the proposed",
            "Yes, there is no difference.",
            "<think>No? Hm.</think>Yes",
            "No at first sight. Final verdict: **Yes**",
            'Sure:\n```json\n{"reason": "no doubt", "correct": true}\n```',
            "They name one city, so the answer is yes.",
            "<verdict>yes</verdict>",
            "Correct.",
            "✅ Yes",
            "The proposed answer is correct.",
        ],
        0: [
            "No, it does not.",
            '{"why": "Yes, close", "verdict": "No"}',
            "Verdict: Yes\nVerdict: No",
            "The proposed answer is incorrect.",
            "Not correct",
        ],
        None: [
            "",
            "<think>Yes",
            "Yes or No",
            "Yes/No",
            "Yes, but the year is off.",
            "Yes. Actually, no.",
            "No one can tell",
            "Same year: No\nSame city: Yes",
            "Reference: No\nResponse: Yes",
            '{"verdict": "maybe", "answer": "yes"}',
            "I cannot say yes.",
            "Correct answer: Paris",
            "Verdict: Yes and no",
        ],
    }
)
def test_verdicts(expected, given):
    assert verdicts.verdict(given) == expected


@table(
    {
        0.9: [
            "9/10",
            "9 out of 10",
            "<think>10%?</think>90%",
            "On a scale of 1 to 10: 9",
            ".9",
            "4.5 (out of 5)",
        ],
        0.725: ["72,5 %", '{"confidence": 0.725}', r"$72.5\%$"],
        0: [
            "no idea",
            "1",
            "80-90%",
            "70% or 90%",
            "150%",
            "-5%",
            "not 100%",
            "3/0",
            "1648",
            "1e2",
            "No. 100%.",
            "Water covers 71% of the Earth.",
        ],
    }
)
def test_confidences(expected, given):
    assert verdicts.confidence(given) == expected


def test_sentences():
    written = "J. Joyce wrote it, e.g. in 1914. It cost 3.5 pounds!\n\n1. Is it long? No"
    assert sentences(written) == [
        "J. Joyce wrote it, e.g. in 1914.",
        "It cost 3.5 pounds!",
        "1. Is it long?",
        "No",
    ]
