// Drives the gateway with Milvus's Node SDK, and prints what each call returned as one JSON object.
const { MilvusClient, DataType, FunctionType, RRFRanker, WeightedRanker } = require("@zilliz/milvus2-sdk-node");

const [address, guideQuery] = [process.argv[2], JSON.parse(process.argv[3])];
const client = new MilvusClient({ address, token: "root:Milvus" });

const ranker = (params) => ({ name: params.reranker, input_field_names: [], type: FunctionType.RERANK, params });
const abstracts = { reranker: "boost", filter: "doctype == 'abstract'", weight: 0.5 };

function checked(reply) {
  const status = reply.status ?? reply;
  if (status.error_code !== "Success") throw new Error(status.reason);
  return reply;
}

const scores = (reply) => checked(reply).results.map((hit) => [Number(hit.id), hit.score]);

const guide = async (rerank, limit = 10) =>
  scores(await client.search({ collection_name: "guide", data: [guideQuery], anns_field: "vector", params: {}, output_fields: ["id", "doctype"], limit, rerank }));

const article = async (rerank) =>
  scores(
    await client.hybridSearch({
      collection_name: "article",
      data: [
        { data: [1, 0], anns_field: "dense_vector", params: {} },
        { data: { 7: 1 }, anns_field: "sparse_vector", params: {} },
      ],
      limit: 5,
      output_fields: ["id", "text"],
      rerank,
    }),
  );

async function life() {
  const collection_name = "from_node";
  const fields = [
    { name: "id", data_type: DataType.Int64, is_primary_key: true },
    { name: "v", data_type: DataType.FloatVector, dim: 2 },
    { name: "text", data_type: DataType.VarChar, max_length: 50, enable_analyzer: true },
    { name: "terms", data_type: DataType.SparseFloatVector, is_function_output: true },
    { name: "stock", data_type: DataType.Int32, nullable: true },
  ];
  const functions = [{ name: "bm25", type: FunctionType.BM25, input_field_names: ["text"], output_field_names: ["terms"], params: {} }];
  const index_params = [
    { field_name: "v", index_type: "HNSW", metric_type: "IP", params: { M: 8 } },
    { field_name: "terms", index_type: "SPARSE_INVERTED_INDEX", metric_type: "BM25" },
  ];
  checked(await client.createCollection({ collection_name, fields, functions, index_params, enable_dynamic_field: true }));
  const data = [1, 2, 3, 4, 5].map((id) => ({ id, v: [1, 0], text: id === 2 ? "blue hat" : "red shoe", stock: id === 1 ? null : id, color: "red" }));
  checked(await client.insert({ collection_name, data }));
  checked(await client.delete({ collection_name, ids: [5] }));
  const pages = [];
  for await (const page of await client.searchIterator({ collection_name, data: [1, 0], anns_field: "v", batchSize: 3 })) {
    pages.push(...page.map((hit) => Number(hit.id)));
  }
  return {
    pages,
    rows: checked(await client.query({ collection_name, filter: "id < 3", output_fields: ["stock", "color"] })).data,
    hats: scores(await client.search({ collection_name, data: ["hat"], anns_field: "terms" })).map(([id]) => id),
  };
}

async function main() {
  const functions = [ranker({ reranker: "boost", weight: 0.8 }), ranker({ reranker: "boost", random_score: { seed: 126 }, weight: 0.4 })];
  const results = {
    table: await guide(ranker(abstracts), 5),
    random: await guide(ranker({ ...abstracts, random_score: { seed: 126, field: "id" } })),
    function_score: await guide({ functions, params: { boost_mode: "Multiply", function_mode: "Sum" } }),
    weighted: await article(ranker({ reranker: "weighted", weights: [0.7, 0.3], norm_score: true })),
    rrf: await article(ranker({ reranker: "rrf", k: 60 })),
    rrf_class: await article(RRFRanker(60)),
    weighted_class: await article(WeightedRanker([0.7, 0.3])),
    life: await life(),
  };
  console.log(JSON.stringify(results));
  await client.closeConnection();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
