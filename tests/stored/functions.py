"""The functions that `functions-2.sql` and `functions-policy-2.json` were made with."""

CALLED = []


def make(temperature):
    count = 0

    def model(messages):
        nonlocal count
        count += temperature
        CALLED.append(messages)
        return "Yes" if "Yes or No" in messages[-1]["content"] else messages[-1]["content"][4:]

    return model


def scorer(weights):
    return lambda example, outputs: CALLED.append(outputs) or weights["length"] * len(outputs)
