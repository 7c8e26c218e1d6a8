from tests.support.command import on_a_terminal, run
from tests.support.events import hit, send, start


def test_a_terminal_sees_progress_while_a_pipe_gets_only_the_answer(ledger, home):
    send(ledger, [start(), hit()])
    answer, shown = on_a_terminal(home, "what-if")
    assert answer["requests"] == 1
    assert b"Indexing" in shown and b"100%" in shown and b"Replaying" in shown
    assert run(home, "rebuild").stderr == ""
