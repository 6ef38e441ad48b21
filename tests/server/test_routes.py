from tests.servers import TICKET


def test_a_decision_answers_every_question_in_order(server):
    body = server.post().json()
    assert (
        list(body["answers"]) == list(body["diagnostics"]["questions"]) == list(TICKET["questions"])
    )


def test_instant(start_process):
    assert start_process(instant=True).post().status_code == 200
