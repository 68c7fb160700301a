/** The server takes 20 MB in a request, and base64 adds a third. */
const MAX_MB = 14;

export async function encodeFiles(files: File[]) {
  if (files.reduce((size, file) => size + file.size, 0) > MAX_MB << 20)
    throw new Error(`A message can carry ${MAX_MB} MB of files. Put larger ones in the studio's folder.`);
  return Promise.all(files.map(async (file) => ({ name: file.name, data: await toBase64(file) })));
}

function toBase64(file: File) {
  return new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(";base64,")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach files, and not folders.`));
    reader.readAsDataURL(file);
  });
}
