"""The columns of a table of cases, and the headers that stand for each."""

import difflib
import functools
import re
from collections.abc import Iterable, Mapping

from towtank.core.errors import InputError, Source, notify, unknown_name
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Sentence, msg
from towtank.core.shape import BadKey, written_fields
from towtank.core.suite import Case
from towtank.files.tables import header_key

CASE_KEYS = frozenset(written_fields(Case))
_OTHER_NAMES = {
    "id": "case_id test_id 编号 用例编号 用例id 用例号 测试编号 测试用例编号 测试用例id 案例编号",
    "description": "scene title case_title 场景 测试场景 描述 用例描述 用例名称 用例标题 标题 用例名 测试标题 测试点 "
    "测试用例名称 测试用例标题 案例名称",
    "weight": "权重",
    "priority": "优先级 用例优先级 用例等级 用例级别 重要级别 重要程度",
    "tags": "tag 标签 模块 所属模块 功能模块 测试模块",
    "enabled": "是否执行 是否运行 是否启用 是否测试 启用",
    "skip": "skip_reason 跳过 是否跳过 跳过原因 不执行原因",
    "known_failure": "xfail known_issue 已知问题 已知缺陷 已知失败 预期失败",
    "precondition": "preconditions 前置条件 预置条件 前提条件 前提",
    "history": "历史对话 对话历史",
    "turn": "轮次 对话轮次 第几轮",
    "input": "输入 用户输入 问题 用户问题 测试输入 输入内容 用户提问 提问 测试问题 用户话术",
    "phrasings": "相似问 相似问法 其他问法",
    "today": "今天 当前日期",
    "expected_tools": "expected_tool 期望工具 预期工具 期望调用 预期调用 期望调用工具 预期调用工具 应调用工具",
    "forbidden_tools": "禁止工具 禁止调用 禁止调用工具 不应调用 不应调用工具 不得调用 不能调用",
    "expected_params": "期望参数 预期参数 期望入参 预期入参 期望工具参数 预期工具参数",
    "expected_answer_contains": "should_contain must_contain 期望包含 预期包含 回答包含 回复包含 期望关键词 预期关键词 "
    "期望关键字 预期关键字 应包含 应该包含 必须包含 需包含 回答应包含 回复应包含",
    "forbidden_keywords": "should_not_contain must_not_contain 禁止词 禁用词 禁止关键词 禁止包含 不应包含 不应该包含 "
    "不能包含 不得包含 不可包含 不包含 不应出现 不能出现 不得出现 禁止出现 回答不应包含 回复不应包含 违禁词",
    "expected_result": "expected_behavior 预期结果 期望结果 预期 期望 预期输出 期望输出 预期行为 期望行为 预期效果",
    "expected_reply": "reference_answer 期望回答 预期回答 期望回复 预期回复 期望答案 预期答案 标准答案 参考答案",
    "expected_route": "期望路由 预期路由 期望意图 预期意图",
    "threshold": "阈值",
    "candidates_top": "候选数",
    "requirement": "要求 评判标准 评分标准 判定标准 通过标准 验收标准",
}
NAMES = {key: key for key in sorted(CASE_KEYS)} | {
    name: column for column, others in _OTHER_NAMES.items() for name in (column, *others.split())
}
_BY_KEY = {header_key(name): name for name in NAMES}
# A team's own records, and the columns that `--xlsx` adds. They say nothing of how a case runs.
_RECORDS = lazy_pattern(
    r"(用例)?(序号|类型|状态)|备注|说明|(测试|操作|执行)?步骤|(测试|执行|运行)(结果|结论|状态|日期|时间)|实际\w*|是否(通过|符合预期)"
    r"|(测试|执行|编写|创建|负责|维护)(人员?|者)|(创建|编写|更新)(日期|时间)|(缺陷|需求|bug)(编号|id|单号)|版本号?"
    r"|原因说明|人工复核|复核备注|运行的用例|outcome|actual\w*|reason|review(note)?|ranas|notes?|remarks?|towtank"
)
_LIKE_A_CHECK = lazy_pattern(
    "expect|forbid|must|should|assert|banned|contains|criteri|groundtruth|golden|^keywords?$"
    "|期望|预期|期待|禁止|必须|违禁|敏感词|屏蔽词|黑名单|断言|校验|(检查|验证|得分|要)点|关键[词字]|答案|正确|(标准|参考|理想)(回|输出|话术)"
    "|不(应|能|得|可|允许|该|要|包含)|(?<![响对适])应(该|当|包|含|调|回|返|出现|提|为|有)|需要?(包含|调用)|^(调用)?工具|^参数$"
)
# A unit or a hint, as in "weight (1-5)".
_ASIDE = re.compile(r"(?<=.)[(\[【].*[)\]】]$")


def require_known(columns: Iterable[str | None]) -> None:
    for column in columns:
        if column is not None and column not in NAMES:
            raise BadKey("columns", unknown_name(msg("noun_column", "column"), column, filter(str.isascii, NAMES)))


class Columns:
    """The columns of one file of cases. Each notice about them is given once."""

    def __init__(self, renamed: Mapping[str, str | None], has_judge: bool) -> None:
        self._mapped = {header_key(header): column and NAMES[column] for header, column in renamed.items()}
        self._resolved: dict[str, str | None] = {}
        self._told: set[str] = set()
        self.find = functools.cache(self._find)
        self.renames = bool(self._mapped)
        self.has_judge = has_judge

    def notify_once(self, notice: Sentence, source: Source) -> None:
        if notice.code not in self._told:
            self._told.add(notice.code)
            notify(notice, source)

    def _find(self, header: str) -> str | None:
        whole = header_key(header)
        for key in (whole, _ASIDE.sub("", whole)):
            if key in self._mapped:
                return self._mapped[key]
            if key in _BY_KEY:
                return NAMES[_BY_KEY[key]]
        return None

    def is_read(self, header: str) -> bool:
        return self.find(header) is not None

    def is_left_out(self, header: str) -> bool:
        return self._mapped.get(header_key(header), "") is None

    def resolve(self, header: str, source: Source) -> str | None:
        """As `find`, but refuses a header that was probably meant to be read."""
        if header not in self._resolved:
            self._resolved[header] = self.find(header)
            if self._resolved[header] is None and not self.is_left_out(header):
                _report_unknown(header, source)
        return self._resolved[header]


def _report_unknown(header: str, source: Source) -> None:
    key, setting = header_key(header), f'columns: {{"{header}": null}}'
    if _RECORDS.fullmatch(_ASIDE.sub("", key)):
        return
    if close := difflib.get_close_matches(key, _BY_KEY, n=1, cutoff=0.75):
        name = _BY_KEY[close[0]]
        problem = msg("column_misspelt", 'unknown column "{header}". Did you mean "{name}"?', header=header, name=name)
        raise InputError(
            problem + msg("leave_column_out", " If not, add {setting} to the suite.", setting=setting), source
        )
    remedy = msg(
        "map_column",
        ' Say under the suite\'s "columns" what it stands for, or leave it out with {setting}.',
        setting=setting,
    )
    if _LIKE_A_CHECK.search(key):
        problem = msg(
            "column_like_check", 'the column "{name}" looks like a check, but is not a known one.', name=header
        )
        raise InputError(problem + remedy, source)
    notify(msg("column_not_read", 'the column "{name}" is not read.', name=header) + remedy, source)
