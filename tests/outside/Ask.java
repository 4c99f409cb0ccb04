import java.sql.*;

/** Asks a server what a tool on JDBC does, and prints the answers. */
public class Ask {
    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            StringBuilder line = new StringBuilder();
            for (String column : columns) line.append(rows.getObject(column)).append(' ');
            System.out.println(line.toString().trim());
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], "any", arguments[1])) {
            DatabaseMetaData catalog = connection.getMetaData();
            print(catalog.getSchemas(null, "public"), "TABLE_SCHEM");
            print(catalog.getTables(null, "public", "t%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME", "TABLE_TYPE");
            print(catalog.getColumns(null, "public", "t", "%"), "COLUMN_NAME", "TYPE_NAME");
            print(catalog.getPrimaryKeys(null, "public", "t"), "COLUMN_NAME");
            print(catalog.getIndexInfo(null, "public", "t", false, true), "COLUMN_NAME");
            print(catalog.getImportedKeys(null, "public", "t"), "FKCOLUMN_NAME");
            connection.setAutoCommit(false);
            PreparedStatement query = connection.prepareStatement(
                "SELECT v, end_time FROM versions(t, ?, '2024-01-02') WHERE id = ? ORDER BY v");
            query.setFetchSize(1);
            // From its fifth use on, the driver keeps the statement on the server and asks for binary values.
            for (int use = 0; use < 7; use++) {
                query.setDate(1, Date.valueOf("2024-01-01"));
                query.setLong(2, 1);
                print(query.executeQuery(), "v", "end_time");
            }
            connection.commit();
        }
    }
}
