import { useReactFlow, type ReactFlowInstance } from "@xyflow/react";
import { useEffect } from "react";
import { isBusy, useRun } from "./run";
import { FRAMING } from "./ZoomButtons";

/** Cards grow as their results are drawn, and are measured a moment later. */
const MEASURED_MS = 150;
const READABLE_ZOOM = 0.5;

/** When a run stops, the view moves if a result, an error or a question lies beyond its edge. */
export function useResultsInView() {
  const flow = useReactFlow();
  useEffect(() => {
    function results() {
      const urgent = document.querySelectorAll(".card:is(.failed, .paused) .result");
      return [...(urgent.length ? urgent : document.querySelectorAll(".card .result"))];
    }
    return useRun.subscribe((now, before) => {
      if (isBusy(before) && !isBusy(now)) reveal(flow, results);
    });
  }, [flow]);
}

/** Moves the view unless these parts of cards, which are about to be drawn, all lie within it. */
export function reveal(flow: ReactFlowInstance, find: () => Element[]) {
  setTimeout(() => {
    const view = document.querySelector(".react-flow")?.getBoundingClientRect();
    const parts = find();
    if (!view || parts.every((part) => isWithin(part.getBoundingClientRect(), view))) return;
    const { width, height } = flow.getNodesBounds(flow.getNodes());
    const allFit = Math.min(view.width / width, view.height / height) >= READABLE_ZOOM;
    const nodes = parts.map((part) => ({ id: part.closest<HTMLElement>("[data-id]")?.dataset.id ?? "" }));
    void flow.fitView({ ...FRAMING, maxZoom: flow.getZoom(), nodes: allFit ? undefined : nodes });
  }, MEASURED_MS);
}

const isWithin = (box: DOMRect, view: DOMRect) =>
  box.left >= view.left && box.right <= view.right && box.top >= view.top && box.bottom <= view.bottom;
