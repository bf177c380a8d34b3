import pytest
from pymilvus import DataType, MilvusClient

from tests.gateway.serving import ARTICLE, create, dense, guide_rows, http_client, running, varchar


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("gateway") / "data", "--workers", 0) as started:
        yield started


@pytest.fixture(scope="package")
def client(server):
    connected = MilvusClient(uri=server.grpc, token="root:Milvus")
    yield connected
    connected.close()


@pytest.fixture(scope="package")
def http(server):
    with http_client(server, headers={"Authorization": "Bearer root:Milvus"}) as connected:
        yield connected


@pytest.fixture
def name(request):
    return "".join(letter if letter.isalnum() else "_" for letter in request.node.name)


@pytest.fixture(scope="package")
def guide(client):
    create(client, "guide", {"vector": dense(5), "doctype": varchar()}, {"vector": "L2"}, guide_rows()[:5])
    client.insert("guide", guide_rows()[5:])
    return "guide"


@pytest.fixture(scope="package")
def article(client):
    fields = {"text": varchar(), "age": DataType.INT64, "dense_vector": dense(2)}
    fields["sparse_vector"] = DataType.SPARSE_FLOAT_VECTOR
    return create(client, "article", fields, {"dense_vector": "COSINE", "sparse_vector": "IP"}, ARTICLE)
