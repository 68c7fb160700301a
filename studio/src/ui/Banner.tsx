import { TriangleAlert } from "lucide-react";
import type { ReactNode } from "react";

export function Banner({ text, children }: { text: string; children?: ReactNode }) {
  return (
    <div className="banner" role="alert">
      <TriangleAlert />
      <span>{text}</span>
      {children}
    </div>
  );
}
