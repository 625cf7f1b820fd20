import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from drumlin.models import TemplateClusterer

FRAME = pd.DataFrame({"line": ["job 17 ended", "job 18 failed", "job 19 ended"]}, index=list("abc"))


@pytest.mark.parametrize("messages", [FRAME, FRAME["line"]], ids=["dataframe", "series"])
def test_labels_have_the_index_of_the_input(messages):
    pipeline = make_pipeline(FunctionTransformer(), TemplateClusterer())
    assert pipeline.fit_predict(messages).to_dict() == {"a": 0, "b": 1, "c": 0}
    assert pipeline.fit(messages).predict(messages).tolist() == [0, 1, 0]
    assert pipeline[-1].predict_many(messages[::-1]).index.tolist() == list("cba")


def test_dataframe_of_several_columns_is_refused():
    with pytest.raises(TypeError, match="one column of messages, not 2"):
        TemplateClusterer().learn_many(FRAME.assign(level="info"))
