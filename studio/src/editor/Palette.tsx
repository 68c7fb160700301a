import { useReactFlow } from "@xyflow/react";
import { nodeType, useCatalog } from "../api/catalog";
import { Picker } from "../ui/Picker";
import { Badge, categoryRank } from "./card/looks";
import { addNode, freePlace } from "./edits";

export const DRAG_TYPE = "application/x-ferrule-node";

export function Palette() {
  const types = useCatalog((catalog) => catalog.types);
  const flow = useReactFlow();
  const choices = types
    .toSorted(
      (a, b) =>
        categoryRank(a.category) - categoryRank(b.category) ||
        a.category.localeCompare(b.category) ||
        a.name.localeCompare(b.name),
    )
    .map(({ name, description, category }) => ({
      id: name,
      label: name,
      detail: description,
      group: category,
      icon: <Badge category={category} />,
    }));

  /** In view if there is room, and otherwise the view follows. The new node gets the focus. */
  function add(type: string) {
    const view = document.querySelector(".react-flow")?.getBoundingClientRect();
    if (!view) return;
    const corner = flow.screenToFlowPosition({ x: view.left + 40, y: view.top + 40 });
    const right = flow.screenToFlowPosition({ x: view.right - 20, y: 0 }).x;
    const height = Math.min(420, 110 + 32 * (nodeType(type)?.inputs.length ?? 0));
    const place = freePlace(corner, right, height);
    const id = addNode(type, place);
    const overshoot = flow.flowToScreenPosition({ x: 0, y: place.y + height + 20 }).y - view.bottom;
    const viewport = flow.getViewport();
    if (overshoot > 0) void flow.setViewport({ ...viewport, y: viewport.y - overshoot });
    focusWhenDrawn(id);
  }

  return (
    <aside className="palette" aria-label="Palette">
      <Picker label="Search nodes" choices={choices} onPick={add} dragType={DRAG_TYPE} />
    </aside>
  );
}

/** A new node is hidden until it has been measured, and cannot take the focus before that. */
function focusWhenDrawn(id: string, frames = 30) {
  const element = document.querySelector<HTMLElement>(`.react-flow__node[data-id="${CSS.escape(id)}"]`);
  element?.focus({ preventScroll: true });
  if (document.activeElement !== element && frames)
    requestAnimationFrame(() => focusWhenDrawn(id, frames - 1));
}
