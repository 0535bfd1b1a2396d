import json
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.mle import generated
from timed_envs.cli.main import main
from timed_envs.mle import Competition, Grader, register_competition
from timed_envs.mle.leaderboard import Leaderboard

UPSTREAM = json.loads(Path(__file__).with_name("upstream.json").read_text())
VALID_CSV = "id,y\na,1.5\nb,2\nc,3\n"


@pytest.fixture(scope="module")
def grade_content(toy_env_args, tmp_path_factory):
    grader, path = Grader(**toy_env_args), tmp_path_factory.mktemp("file") / "submission.csv"

    def grade_content(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return grader.grade(path)

    return grade_content


def test_the_54_real_submissions_get_the_expected_grades(mle_bench_directory, tmp_path):
    with tarfile.open(mle_bench_directory / "submissions.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    grades = {}
    for name, files in json.loads((mle_bench_directory / "expected.json").read_text()).items():
        grader = Grader(name, mle_bench_directory / "data")
        for file, expected in files.items():
            grades[name[:4], file] = grade = grader.grade(tmp_path / name / file)
            expected_fields = expected["valid"], expected.get("metric"), expected.get("medal")
            assert (grade.valid, grade.metric, grade.medal) == expected_fields, (
                name,
                file,
                grade.message,
            )
    assert len(grades) == 54
    percentiles = [grades[name, "baseline.csv"].percentile for name in ("leaf", "noma", "spoo")]
    assert percentiles == pytest.approx([64.45, 95.33, 66.92], abs=0.005)
    assert "write more decimals" in grades["leaf", "rounded_4dp.csv"].message
    assert not grades["leaf", "sample.csv"].beats_uniform
    assert grades["leaf", "baseline.csv"].beats_uniform


@pytest.mark.parametrize("competition", generated.COMPETITIONS, ids=lambda c: c.name)
def test_lite_graders_agree_with_upstreams(competition, tmp_path):
    directory = tmp_path / competition.name
    for part in "public", "private":
        (directory / "prepared" / part).mkdir(parents=True)
    (directory / "leaderboard.csv").write_text("score\n0.5\n")
    answers, submissions = generated.generate_tables(competition)
    answers.to_csv(directory / "prepared/private" / competition.answers, index=False)
    grader, actual = Grader(competition.name, tmp_path), {}
    for name, table in submissions.items():
        table.to_csv(tmp_path / "submission.csv", index=False)
        actual[name] = grader.grade(tmp_path / "submission.csv").metric
    upstream = UPSTREAM[competition.name]
    # Where upstream is wrong: some of its graders never look at the ids.
    upstream |= {"unknown id": None, "shuffled": upstream["good"]}
    assert actual == upstream


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.encode("utf-16"),
        VALID_CSV.strip(),
        "\n" + VALID_CSV + "\n\n,\n \n",
        '"y","id"\n"3","c"\n"1.5e0","a"\n"2","b"\n',
        "id, y\na, 1.5\nb, 2\nc , 3 \n",
        "id,y,,\na,1.5,,\nb,2,,\nc,3,,\n",
        ",id,y\n0,a,1.5\n1,b,2\n2,c,3\n",
        "sep=;\nid;y\na;1,5\nb;2\nc;3\n",
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", "|"),
    ],
)
def test_every_csv_dialect_gets_the_same_grade(grade_content, content):
    assert grade_content(content) == grade_content(VALID_CSV)
    assert grade_content(VALID_CSV).metric == 0.28868


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,y\n", "3 of 3 ids have no row"),
        ("id,z\na,1\n", "Missing columns: 'y'. The header has 'id', 'z'"),
        ("id,y,y\na,1,2\n", "unclear which column"),
        (VALID_CSV + "a,1\n", "Line 5 repeats the id 'a'"),
        (VALID_CSV + "d,1\n", "Line 5 has an id that is not in the test set: 'd'"),
        (VALID_CSV.replace("1.5", "1,5"), "Line 2 has 3 fields"),
        (VALID_CSV.replace("1.5", "high"), "Line 2 has 'high' where a number should be"),
        (VALID_CSV.replace("2", "nan"), "Line 3 has nan for 'y'"),
        (VALID_CSV.replace("2", "1e308"), "below 1e100"),
        ('id,y\n"' + "a" * 200_000, "not CSV"),
    ],
)
def test_the_message_names_why_a_file_is_invalid(grade_content, content, message):
    assert not grade_content(content).valid
    assert message in grade_content(content).message


@given(
    st.lists(st.sampled_from([*VALID_CSV, *'";\t\r\0\ufeff', "id,y\n", "inf"])).map("".join)
    | st.binary()
)
def test_no_file_crashes_the_grader(grade_content, content):
    assert grade_content(content).message


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("team_count", "ranks"),
    [(99, (9, 19, 39)), (100, (10, 20, 40)), (250, (10, 50, 100)), (2000, (14, 100, 200))],
)
def test_medals_are_inclusive(team_count, ranks, sign):
    leaderboard = Leaderboard((sign * rank for rank in range(1, team_count + 1)), sign == 1)
    assert [leaderboard.get_medal(sign * rank) for rank in ranks] == ["gold", "silver", "bronze"]
    assert [leaderboard.get_medal(sign * (rank + 0.1)) for rank in ranks] == [
        "silver",
        "bronze",
        None,
    ]


def test_ties_count_half_and_quality_runs_from_the_baseline_to_the_best():
    leaderboard = Leaderboard([1, 2, 2, 4], lower_is_better=True)
    assert [leaderboard.compute_percentile(score) for score in (0, 1, 2, 5)] == [100, 87.5, 50, 0]
    assert [leaderboard.compute_quality(s, baseline=6) for s in (0, 1.5, 2, 4, 6, 9)] == [
        1,
        0.75,
        0.5,
        0.25,
        0,
        0,
    ]


def test_missing_data_and_unknown_names_give_clear_errors(tmp_path):
    with pytest.raises(
        FileNotFoundError, match="mlebench prepare -c leaf-classification --data-dir"
    ):
        Grader("leaf-classification", tmp_path)
    with pytest.raises(ValueError, match="Did you mean 'leaf-classification'"):
        Grader("leaf-clasification")
    with pytest.raises(ValueError, match="Did you mean 'rmse'"):
        Competition("mine", "rsme")
    with pytest.raises(ValueError, match="metric must be a Metric"):
        Competition("mine", "math:sqrt")
    with pytest.raises(ValueError, match="competition must be a Competition"):
        Grader("math:pi")
    with pytest.raises(ValueError, match="'tangle' is taken"):
        register_competition(Competition("tangle", "auc"))


def test_the_grade_command(toy_env_args, tmp_path, capsys):
    path = tmp_path / "file.csv"
    command = ["grade", "toy", str(path), "--data-dir", toy_env_args["data_dir"], "--json"]
    assert main(command) == 2
    path.write_text(VALID_CSV)
    assert main(command) == 0
    output = json.loads(capsys.readouterr().out)
    assert output.pop("message")
    assert output == {"valid": True, "metric": 0.28868, "percentile": 50, "medal": None}
    assert main(["grade", "tests.helpers:TOY_COMPETITION", *command[2:]]) == 0
    path.write_text("id,y\n")
    assert main(command) == 1


@pytest.mark.parametrize(
    "content",
    [
        "Score\n0.25\n0.5\n2\n",
        "\ufeffTeam,SCORE \r\na,0.25\r\n\r\nb,0.5\r\nc,2\r\n",
        "team;score\na;0,25\nb;0,5\nc;2\n",
        "score\n0,25\n0,5\n2\n",
        'score\n"0,25"\n"0,5"\n2\n',
        "Score;\n0,25;\n0,5;\n2;\n",
    ],
)
def test_every_csv_dialect_gives_the_same_leaderboard(content, tmp_path):
    (path := tmp_path / "leaderboard.csv").write_text(content)
    leaderboard = Leaderboard.read(path, lower_is_better=True)
    assert [leaderboard.compute_percentile(score) for score in (0.25, 0.5, 2)] == pytest.approx(
        [250 / 3, 50, 50 / 3]
    )


def test_a_comma_that_may_separate_thousands_is_refused(tmp_path):
    (path := tmp_path / "leaderboard.csv").write_text("score\n1,234\n")
    with pytest.raises(ValueError, match="Line 2 has 1,234"):
        Leaderboard.read(path, lower_is_better=True)
