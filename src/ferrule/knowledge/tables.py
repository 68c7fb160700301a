"""The index's tables. A released step never changes: add another.

A collection is one indexed folder or file. Nothing in it refers to another collection, so a search reads only
those that its user may see. A file's passages have the ids from `first` on, and an id is never used twice.
"""

import secrets

from ferrule.knowledge.database import Schema

SCHEMA = Schema(
    "index",
    0x4645524B,  # "FERK"
    [
        """CREATE TABLE ferrule_collections (
            id bigint PRIMARY KEY, name text NOT NULL UNIQUE, owner text,
            generation bigint NOT NULL, next_passage bigint NOT NULL);
        CREATE TABLE ferrule_files (
            collection bigint NOT NULL, path {bytes} NOT NULL, stamp text NOT NULL, digest {bytes} NOT NULL,
            unread text NOT NULL, first bigint NOT NULL, lengths {bytes} NOT NULL,
            PRIMARY KEY (collection, path));
        CREATE TABLE ferrule_passages (
            collection bigint NOT NULL, id bigint NOT NULL, digest {bytes} NOT NULL, page integer,
            section text NOT NULL, text text NOT NULL, PRIMARY KEY (collection, id));
        CREATE INDEX ferrule_passages_digest ON ferrule_passages (digest);
        CREATE TABLE ferrule_postings (
            collection bigint NOT NULL, block integer NOT NULL, term bigint NOT NULL, entries {bytes} NOT NULL,
            PRIMARY KEY (collection, block, term));
        CREATE TABLE ferrule_embedders (id bigint PRIMARY KEY, name text NOT NULL, probe {bytes} NOT NULL);
        CREATE TABLE ferrule_vectors (
            collection bigint NOT NULL, embedder bigint NOT NULL, passage bigint NOT NULL,
            embedding {vector} NOT NULL, PRIMARY KEY (collection, embedder, passage)) {compact}"""
    ],
)


def new_id() -> int:
    """Random, so that a process that outlives a deleted index cannot mistake the new one's rows for its own."""
    return secrets.randbits(62)
