# One image for Beam's workers and for the Flex Template's launcher. From the repository's root:
#
#   docker build --file launch/dataflow/Dockerfile --tag IMAGE .

# Both must be those of the shardmill that submits the job.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.78.0

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM python:${PYTHON_VERSION}-slim
ARG BEAM_VERSION
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/

WORKDIR /opt/shardmill
COPY pyproject.toml setup.py README.md ./
COPY core core
COPY transforms transforms
COPY pipelines pipelines
COPY launch launch
# Writing never imports TensorFlow, and every worker would have to pull it.
RUN pip install --no-cache-dir ".[dataflow,heic,s3]" "apache-beam==${BEAM_VERSION}" \
    && pip uninstall --yes tensorflow

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/shardmill/launch/dataflow/flex_template.py
ENTRYPOINT ["/opt/apache/beam/boot"]
