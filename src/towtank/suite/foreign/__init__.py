"""Other tools' tests as cases: promptfoo's, DeepEval's and pydantic-evals'. Nothing in them is run or fetched."""
