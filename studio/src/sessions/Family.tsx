import type { Session } from "../api/types";
import { showTimeline } from "../layout";
import { Status } from "../ui/Status";

/** A session and its forks, each under the one that it was cut from. */
export function Family({ members, current }: { members: Session[]; current: string }) {
  const ids = new Set(members.map(({ id }) => id));
  const byParent = Map.groupBy(members, ({ parent }) => (parent !== null && ids.has(parent) ? parent : null));
  const branch = (parent: string | null) =>
    byParent.has(parent) && (
      <ul>
        {byParent.get(parent)?.map(({ id, title, status }) => (
          <li key={id}>
            <button className="quiet" aria-current={id === current} onClick={() => showTimeline(id)}>
              <span className="clipped">{title}</span>
              <Status status={status} />
            </button>
            {branch(id)}
          </li>
        ))}
      </ul>
    );
  return (
    <nav className="family" aria-label="Forks">
      <h3 className="caption">Forks</h3>
      {branch(null)}
    </nav>
  );
}
