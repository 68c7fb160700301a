"""Putting the studio together."""

from ferrule.server import Access, App, Limits, create_app
from ferrule.server.guard import key_prefix
from ferrule.server.studio import catalog, chat, files, journal, runs, sessions, static
from ferrule.server.studio.state import CHAT, Studio

# Someone is at the terminal, and a run that is cut short can be resumed.
_GRACE_SECONDS = 1


def create_studio(studio: Studio) -> App:
    app = create_app(
        {CHAT: studio.agent},
        studio.graphs,
        store=studio.agent.store,
        access=Access(keys=[studio.token], shared=True, public=static.PUBLIC),
        limits=Limits(grace_seconds=_GRACE_SECONDS),
        deployment=studio.deployment,
        runner=runs.StudioRunner(key_prefix(studio.token).removesuffix(":")),
    )
    app.state.studio = studio
    app.runs.origins = {CHAT: studio.origin}
    for module in (static, catalog, files, runs, chat, sessions, journal):
        app.include_router(module.router, include_in_schema=False)
    return app
