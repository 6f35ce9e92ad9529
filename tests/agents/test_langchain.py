"""A LangChain retrieval loop, unmodified, on a real embedding model. Run by scripts/agent-check."""

from support.daemon import Daemon

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
# No question shares a telling word with its passage.
PASSAGES = {
    "Why does my graphics card overheat?": "A K80 has no fan, and needs forced air to stay cool.",
    "Which animal purrs?": "Cats make a low rumbling sound when they are content.",
    "What should I bake for a birthday?": "This chocolate cake needs flour, eggs, sugar and cocoa.",
    "Who ruled ancient Rome?": "Augustus became the first emperor in 27 BC.",
    "How do I repay a mortgage sooner?": "Extra monthly instalments shorten a home loan.",
}


def test_each_question_finds_its_passage():
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_openai import OpenAIEmbeddings

    with Daemon("--model", MODEL, "--listen", "127.0.0.1:0") as daemon:
        embeddings = OpenAIEmbeddings(
            base_url=f"http://127.0.0.1:{daemon.port}/v1",
            api_key="none",
            check_embedding_ctx_length=False,
        )
        store = InMemoryVectorStore.from_texts(list(PASSAGES.values()), embeddings)
        retriever = store.as_retriever(search_kwargs={"k": 1})
        found = retriever.batch(list(PASSAGES))
    assert [documents[0].page_content for documents in found] == list(PASSAGES.values())
