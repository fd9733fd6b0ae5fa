"""Loads pages, chunks and vectors with CocoIndex. An interpreter that has CocoIndex runs this module.

Each page is a memoised component. The embedder is memoised and batched, as those that come with CocoIndex are.
"""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

os.environ["COCOINDEX_DISABLE_USAGE_TRACKING"] = "1"

import cocoindex as coco
import httpx
import msgspec
import numpy as np
from cocoindex.connectors import neo4j
from semantic_text_splitter import TextSplitter

FILE, LABEL, URL = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
CHUNK_SIZE, DIMENSIONS = int(sys.argv[4]), int(sys.argv[5])
GRAPH = coco.ContextKey[neo4j.ConnectionFactory]("graph")
splitter, client = TextSplitter(CHUNK_SIZE), httpx.AsyncClient(timeout=60)


@dataclass
class Page:
    id: str
    title: str
    body: str


@coco.lifespan
async def lifespan(builder):
    builder.settings.db_path = FILE.with_name("cocoindex.db")
    login = os.environ["NEO4J_USERNAME"], os.environ["NEO4J_PASSWORD"]
    factory = neo4j.ConnectionFactory(os.environ["NEO4J_URI"], auth=login)
    builder.provide(GRAPH, factory)
    yield
    await factory.close()


@coco.fn.as_async(batching=True, max_batch_size=64)
async def embed_batch(texts: list[str]) -> list[np.ndarray]:
    response = await client.post(f"{URL}/embeddings", json={"model": "instant", "input": texts})
    items = msgspec.json.decode(response.raise_for_status().content)["data"]
    return list(np.array([item["embedding"] for item in items], np.float32))


@coco.fn(memo=True)
async def embed(text: str) -> np.ndarray:
    return await embed_batch(text)


@coco.fn(memo=True)
async def load_page(page: Page, pages, chunks, has_chunk) -> None:
    pages.declare_record(row=page)
    texts = splitter.chunks(page.body)
    for position, (text, vector) in enumerate(zip(texts, await coco.map(embed, texts), strict=True)):
        id = f"{page.id} {hashlib.blake2b(text.encode(), digest_size=16).hexdigest()}"
        chunks.declare_record(row={"id": id, "text": text, "position": position, "embedding": vector.tolist()})
        has_chunk.declare_relation(from_id=page.id, to_id=id)


@coco.fn
async def load() -> None:
    pages = await neo4j.mount_table_target(GRAPH, LABEL)
    chunks = await neo4j.mount_table_target(GRAPH, f"{LABEL}Chunk")
    chunks.declare_vector_index(field="embedding", dimension=DIMENSIONS)
    # CocoIndex owns all edges of a type, so it gets a type of its own.
    has_chunk = await neo4j.mount_relation_target(GRAPH, f"HAS_CHUNK_{LABEL}", pages, chunks)
    records = msgspec.json.Decoder(Page).decode_lines(FILE.read_bytes())
    await coco.mount_each(load_page, [(page.id, page) for page in records], pages, chunks, has_chunk)


coco.App(coco.AppConfig(name="pages"), load).update_blocking()
