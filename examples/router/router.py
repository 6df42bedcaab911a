"""一个银行助手：先给每项技能打分，再把问题交给得分够高的技能。它不依赖 towtank，也不需要模型。"""

import re

KEYWORDS = {
    "查余额": {"余额": 3, "多少钱": 2, "还剩": 2},
    "转账": {"转账": 3, "汇款": 3, "转给": 3, "打钱": 2},
    "挂失": {"挂失": 4, "丢了": 3, "被偷": 3, "找不到": 2},
    "信用卡": {"信用卡": 2, "账单": 2, "还款": 2, "额度": 2},
}
SKILLS = {
    "查余额": lambda: "您的余额是 128.50 元。",
    "转账": lambda: "请告诉我收款人和金额。",
    "挂失": lambda: "请先核实身份，我马上为您挂失。",
    "信用卡": lambda: "本期账单已出，可在信用卡页面查看。",
    "人工": lambda: "这个问题我帮您转人工。",
}
MIN_CONFIDENCE = 0.35
NEGATED = re.compile(r"(不是|不用|不想|不要)[^，。！？]*")


def rank(text):
    scores = {skill: sum(weight for word, weight in words.items() if word in text) for skill, words in KEYWORDS.items()}
    total = sum(scores.values())
    ranked = [{"name": skill, "confidence": round(score / total, 2)} for skill, score in scores.items() if score]
    return sorted(ranked, key=lambda candidate: -candidate["confidence"]) or [{"name": "人工", "confidence": 1.0}]


def answer(route):
    chosen = [candidate["name"] for candidate in route if candidate["confidence"] >= MIN_CONFIDENCE] or ["人工"]
    return {"reply": "".join(SKILLS[name]() for name in chosen), "route": route}


def agent(text):
    return answer(rank(NEGATED.sub("", text)))


def broken_agent(text):
    """故意写坏的孪生版本：不理会否定，而且只保留第一个意图。"""
    return answer(rank(text)[:1])
