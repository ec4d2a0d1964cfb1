"""From a model's action or probabilities, back to the logits that an attack needs."""

from brittle.agents.onnx.values import Call, Computed, Value

_RESHAPING = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}


def _maker(value: Value | None) -> Call | None:
    """The last call that did more than change its form."""
    while isinstance(value, Computed) and value.call:
        source = value.call.operands[0]
        keeps_numbers = value.call.operator == "Cast" and source is not None and source.dtype.kind == "i"
        joins_nothing = value.call.operator == "Concat" and len(value.call.operands) == 1  # Unity's one branch
        if value.call.operator not in _RESHAPING and not (keeps_numbers or joins_nothing):
            return value.call
        value = source
    return None


def _operand(value: Value | None, *operators: str) -> Value | None:
    """The first, if one of these operators made the value."""
    call = _maker(value)
    return call.operands[0] if call and call.operator in operators else None


def _before_normalising(value: Value | None, operator: str, *reductions: str) -> Value | None:
    """`x`, from `x / sum(x)` or `x - logsumexp(x)`."""
    call = _maker(value)
    if call is None or call.operator != operator:
        return None
    x, total = call.operands
    return x if _operand(total, *reductions) is x else None


def _before_masking(value: Value | None) -> Value | None:
    call = _maker(value)
    if call is None or call.operator not in ("Add", "Mul", "Sub", "Where"):
        return None
    computed = [operand for operand in call.operands if isinstance(operand, Computed)]
    observed = [operand for operand in computed if operand.observed]
    return observed[0] if len(observed) == 1 < len(computed) else None


def _first(*values: Value | None) -> Value | None:
    return next((value for value in values if value is not None), None)


def _logits_of_probabilities(value: Value | None) -> Value | None:
    if (logits := _first(_operand(value, "Softmax"), _operand(_operand(value, "Exp"), "LogSoftmax"))) is not None:
        return _plain_logits(logits)
    earlier = _first(_before_normalising(value, "Div", "ReduceSum"), _before_masking(value), _operand(value, "Clip"))
    return None if earlier is None else _logits_of_probabilities(earlier)


def _plain_logits(value: Value) -> Value:
    """Without the normalising that leaves their distribution as it is."""
    earlier = _first(
        _operand(value, "LogSoftmax"),
        _before_normalising(value, "Sub", "ReduceLogSumExp", "ReduceMax"),
        _logits_of_probabilities(_operand(value, "Log")),
    )
    return value if earlier is None else _plain_logits(earlier)


def scores_behind(output: Value) -> Value:
    """What its ArgMax reads, or else the output itself."""
    scores = _operand(output, "ArgMax")
    return output if scores is None else scores


def logits_behind(scores: Value) -> Value:
    """The scores themselves, if they are not made from logits in one of the usual ways."""
    logits = _logits_of_probabilities(scores)
    return _plain_logits(scores) if logits is None else logits
