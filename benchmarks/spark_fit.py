"""The linear workload in Spark, on two cores: the best of three fits in one session."""

import json
import sys
import time

from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.sql import SparkSession

settings = {
    "spark.driver.memory": "6g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
seconds = []
for _ in range(3):
    began = time.perf_counter()
    table = VectorAssembler(inputCols=sys.argv[2:], outputCol="features").transform(
        session.read.parquet(sys.argv[1])
    )
    model = LinearRegression(labelCol="t", solver="normal").fit(table)
    seconds.append(time.perf_counter() - began)
print(json.dumps({"seconds": min(seconds), "weights": [model.intercept, *model.coefficients]}))
session.stop()
