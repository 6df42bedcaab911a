import base64
import json
import re
from collections import Counter
from datetime import datetime
from urllib.parse import quote

import pytest

from towtank.redaction import Redactor
from towtank.redaction.logs import KeyedStandIns
from towtank.redaction.stand_ins import MaskedStandIns, Said


def masked(value, **options):
    return Redactor().redact(value, MaskedStandIns(**options))


def keyed(value):
    return Redactor().redact(value, KeyedStandIns(b"salt", (), Counter()))


@pytest.mark.parametrize("redact", [masked, keyed])
@pytest.mark.parametrize(
    ("labelled", "echo", "gone", "kept"),
    [
        ({"customerName": "Mia O'Brien"}, "Hi MIA, or Ms. O'Brien (mia_brien_36)", "mia|brien", "Ms. O'"),
        ({"name": {"first": "Mia", "last": "Li"}}, "Mia Li", r"mia|\bli\b", " "),
        ({"name": "José Núñez", "email": None}, json.dumps("to José"), "jos|ez", "to "),
        ({"customer": {"name": "Mia Li"}}, base64.b64encode(b"Dear Mia Li").decode(), "mia|TWlh|IE1p", "RGVhc"),
        ([{"key": "recipient", "value": "Mia Li"}], "?to=Mia%20Li", "mia", "%20"),
        (str({"name": "Mia Li", "phone": 1}), "Mia", "mia", ""),
        ("Customer name: Dr. Mia Li. Please ship.", "Please, Mia", "mia", "Please"),
        ("**Passenger:** Mia Li\n", "Mia", "mia", ""),
        ("My name is Mia and I", "Mia", "mia", ""),
        ("收货人：欧阳小明电话不详", f"欧阳先生，小明你好 {quote('欧阳小明')}", f"小明|{quote('小明')}", "欧阳先生"),
        ({"last_name": "王", "first_name": "伟"}, "王伟", "伟", "王"),
        ({"姓名": "买买提·艾力"}, "艾力", "买买提|艾力", ""),
        (
            {"address1": "1600 Sunset Drive", "address2": "Suite 217"},
            "1600 Sunset Dr. in Austin",
            "1600|sunset|217",
            "Austin",
        ),
        ("Ship to: 350 5th Ave. Suite 300, NY 10118", "350 5th Ave, NY 10118", "350|300", "5th Ave, NY 10118"),
        ({"address": {"line1": "Hauptstraße 5, Berlin"}}, "Hauptstraße 5", "haupt", ""),
        (
            {"收货地址": "上海市浦东新区张江路88号阳光花园3栋502室"},
            "浦东新区张江路的阳光花园",
            "张江|88|阳光|502",
            "浦东新区",
        ),
        (
            {"dob": "1990-04-05"},
            "April 5th, 1990, 05/04/1990, 1990年4月5日, 2024-04-05",
            "april|4/|4月|1990-04",
            "2024-04-05",
        ),
        ({"birthday": {"$type": "date", "value": "1988-12-25"}}, "25 DEC 1988", "25", "1988"),
    ],
)
def test_labelled_value_and_its_echo_get_stand_ins(redact, labelled, echo, gone, kept):
    redacted = redact([echo, labelled])
    assert not re.search(gone, json.dumps(redacted, ensure_ascii=False), re.I)
    assert kept in redacted[0]
    # A replay has only the stand-ins, and must give the snapshot and the judge's digest that the originals gave.
    assert masked(masked([echo, labelled]), numbered=False) == masked([echo, labelled], numbered=False)


@pytest.mark.parametrize(
    "value",
    [
        {"name": "Blue Mug", "product_name": "Blue Mug", "agent_name": "Alice", "tool_name": "Find Order"},
        {"name": "Grand Hotel", "phone": "", "recipient": "Billing Team", "user_name": "mli", "收货人": "未填写"},
        {"name": "Notify", "description": "Sends it", "email": True},
        {"address": "10.0.0.1", "ip_address": "fe80::1", "wallet_address": "0xAb12", "地址": "https://a.cn/1号"},
        {
            "properties": {
                "name": {"title": "Name"},
                "email": {"type": "string"},
                "dob": {"description": "As 1990-04-05"},
            }
        },
        "first_name: The first name\nCustomer: Great news, it came\nName: Blue Mug\nrecipient is Away",
        "Mia Li of 975 Sunset Drive was there on 1990-04-05. 收货人是否正确？我叫了外卖。帮我叫出租车，谢谢",
    ],
)
def test_what_no_label_marks_as_a_persons_is_left_alone(value):
    assert masked(value) == value


def test_name_that_is_also_a_word_is_replaced_only_as_a_name():
    person, text = masked(
        [{"first_name": "Will", "last_name": "May"}, "Hi Will! Will it come in May? May I, Will May? Bye, Will."]
    )
    first, last = person.values()
    assert (first, last) != ("Will", "May")
    assert text == f"Hi {first}! Will it come in May? May I, {first} {last}? Bye, {first}."


def test_people_who_share_a_mask_stay_apart_and_their_birth_dates_are_dates():
    people = [{"first_name": f"Jo{chr(96 + day)}", "dob": f"{day}/03/1992"} for day in range(1, 27)]
    redacted = masked(people)
    assert len({each["first_name"] for each in redacted}) == 26
    assert len({datetime.strptime(each["dob"], "%d/%m/%Y") for each in redacted}) == 26


def test_what_the_case_names_in_part_stays():
    person = {"姓名": "张小明", "first_name": "Mia", "street": "975 Sunset Drive", "dob": "1990-04-05"}
    assert masked(person, said=Said(["小明", "mia", "on Sunset", "5 April 1990"])) == person


@pytest.mark.parametrize("birthday", ["March 4th", "4 March", "3月4日", "03-04"])
def test_birth_date_stays_if_the_case_says_its_birthday(birthday):
    person = {"dob": "1990-03-04"}
    assert masked(person, said=Said(f"on {birthday}.")) == person
    assert masked(person, said=Said("March 4, 2024, 2024-03-04, 2024年3月4日, 3月14日, 3-4 days")) != person


@pytest.mark.parametrize("redact", [masked, keyed])
def test_birth_date_that_python_has_printed_gets_a_stand_in(redact):
    _, printed = redact([{"dob": "1990-03-04"}, "Customer(born=datetime.date(1990, 3, 4))"])
    assert re.fullmatch(r"Customer\(born=datetime.date\(1990, \d+, 1[012]\)\)", printed)


def test_logins_states_and_businesses_that_code_looks_up_are_left_alone():
    value = [
        {"user_name": "Alice", "username": "JSmith", "customer": "Premium", "recipient": "Warehouse", "收件人": "仓库"},
        {"name": "Grand Hotel", "address": "1 Park Lane, London", "phone": ""},
        {"名称": "西湖店", "地址": "杭州市延安路98号"},
        {"stores": [{"address": "55 Market Street"}], "warehouseAddress": "7 Dock Road", "门店地址": "文三路138号"},
    ]
    assert masked(value) == value


def test_customer_of_a_business_is_still_hidden():
    value = {"shop": {"user_name": "Mia Li", "first_name": "Ann", "shipping_address": "12 Baker St"}}
    value["hotel_guests"] = [{"name": "Tom", "email": None, "address": "975 Sunset Drive"}]
    assert not re.search("Mia|Ann|Baker|Tom|Sunset", json.dumps(masked(value)))


def test_stand_in_that_is_written_already_stays_in_use_whatever_a_later_reply_shows():
    person, stand_ins = {"street": "975 Sunset Drive", "dob": "1990-04-05"}, MaskedStandIns()
    first = Redactor().redact(person, stand_ins)
    stand_ins.leave_what_is_shown("Number 975, on April 5")
    assert Redactor().redact(person, stand_ins) == first != person
