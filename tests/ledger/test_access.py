import pytest

from cacheledger.core.errors import BadInput, Forbidden
from ledger.access import EVERYONE, Principal, Viewer, administrator


def only(*entities):
    return Viewer(frozenset(entities))


OFFICER = Principal("ana", {"compliance": only("bank", "fund"), "operate": only("bank", "port")})


def test_any_of_several_rights_gives_the_union_and_all_of_them_the_intersection():
    assert OFFICER.with_any("compliance", "operate", "finance") == only("bank", "fund", "port")
    assert OFFICER.with_all("compliance", "operate") == only("bank")
    assert OFFICER.with_any("finance") is None
    assert OFFICER.with_all("compliance", "finance") is None
    assert administrator("root").with_all("compliance", "operate") == EVERYONE


def test_asking_for_no_right_gives_nothing():
    assert administrator("root").with_any() is None
    assert administrator("root").with_all() is None


@pytest.mark.parametrize(("right", "entity"), [("finance", "bank"), ("operate", "fund"), ("operate", None)])
def test_a_missing_right_another_entity_and_every_entity_are_forbidden(right, entity):
    OFFICER.require("operate", "bank")
    with pytest.raises(Forbidden) as refusal:
        OFFICER.require(right, entity)
    assert isinstance(refusal.value, BadInput)
